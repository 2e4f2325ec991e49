"""Prevents copies of one video from being in two splits."""

import collections
import dataclasses
import re
from collections.abc import Sequence

from data_pipelines import holdout
from data_pipelines.identity import cache
from data_pipelines.identity.copies import find_copies, group_copies
from data_pipelines.videos import Leak, Video, VideoDataset, has_segments, list_recordings

# The name of a TFDS record, optionally after the prefix that `open_collection` adds.
_RECORD_NAME = re.compile(r"(\d{9}/)?\d{5}-\d{6,}")


def remove_leaks(source: VideoDataset) -> VideoDataset:
    """Removes copies of test videos from `val`, and copies of either from `train`.

    A segment that overlaps a held-out one counts as its copy.
    """
    remaining, leaks = {}, []
    for split, held_out in {"train": [*source.test, *source.val], "val": source.test}.items():
        videos = getattr(source, split)
        copies = find_copies(videos, held_out)
        leaks += [Leak(split, videos[i], held_out[j]) for i, j in copies.items()]
        remaining[split] = [video for i, video in enumerate(videos) if i not in copies]
    return dataclasses.replace(source, train=remaining["train"], val=remaining["val"], leaks=leaks)


def restore_inexact_leaks(source: VideoDataset) -> VideoDataset:
    """Undoes `remove_leaks`, except for training videos that are byte-identical to held-out ones.

    Runs, sweeps and stores identify their data by this listing, because it does not depend on the
    thresholds of the perceptual comparison.
    """
    splits = {split: list(videos) for split, videos in source.splits.items()}
    for split, video, held_out in source.leaks:
        if split != "train" or not video.digest or video.digest != held_out.digest:
            splits.setdefault(split, []).append(video)
    restored = VideoDataset.from_splits(splits)
    return dataclasses.replace(source, train=restored.train, val=restored.val, leaks=())


def remove_exact_leaks(source: VideoDataset) -> VideoDataset:
    """Returns the listing of `restore_inexact_leaks`, without decoding any video."""
    sizes = {v.size for v in source.train} & {v.size for v in (*source.val, *source.test)}
    directory = cache.get_cache_directory()
    candidates = [video for video in list_recordings(source.videos) if video.size in sizes]
    digests = {video.path: cache.compute_digest(directory, video) for video in candidates}

    def attach_digests(videos: Sequence[Video]) -> list[Video]:
        return [video._replace(digest=digests.get(video.path, video.digest)) for video in videos]

    return restore_inexact_leaks(remove_leaks(source.map_splits(attach_digests)))


def has_names(videos: Sequence[Video]) -> bool:
    """Returns whether name order is meaningful. TFDS shuffles its records, and stores no names."""
    return not any(_RECORD_NAME.fullmatch(video.name) for video in videos)


def split_holdout(videos: Sequence[Video]) -> tuple[list[Video], list[Video]]:
    """Returns the videos to train on, and the last quarter of each class, with all its copies.

    Clips cut from one recording have adjacent names, so this keeps most of them on one side, where
    a random split would put similar clips on both. Videos without names get no holdout.
    Segments are divided by `holdout.split_segments`.
    """
    if has_segments(videos):
        return holdout.split_segments(videos)
    if not has_names(videos):
        return list(videos), []
    groups, by_class = group_copies(videos), collections.defaultdict(list)
    for index, video in enumerate(videos):
        by_class[video.label].append(index)
    held_out_groups = set()
    for indices in by_class.values():
        distinct = list(dict.fromkeys(groups[index] for index in indices))
        held_out_groups.update(distinct[len(distinct) - (len(distinct) + 2) // 4 :])
    ordered = [index for indices in by_class.values() for index in indices]
    held_out = [videos[index] for index in ordered if groups[index] in held_out_groups]
    train = [videos[index] for index in ordered if groups[index] not in held_out_groups]
    # Grouping compares each video with a few others, which can split a large set of copies.
    return list(remove_leaks(VideoDataset(train, test=held_out)).train), held_out
