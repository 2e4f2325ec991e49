"""Matches a list's entries to videos, whose extension, case or directory may have changed."""

import collections
import dataclasses
import functools
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.sources import manifests, ranges
from data_pipelines.sources.directories import get_stem, resolve_video
from data_pipelines.sources.entries import Entry
from data_pipelines.videos import SPLIT_NAMES, Video, VideoDataset, list_recordings

_log = logging.getLogger(__name__)


def locate_entries(entries: Sequence[Entry], file: Path, frame_rate: float) -> VideoDataset:
    """Finds the listed videos, relative to the list `file` or else to the working directory."""

    @functools.cache
    def index_directory(directory: str) -> dict[str, list[str]]:
        paths = collections.defaultdict(list)
        for name in sorted(os.listdir(directory)) if os.path.isdir(directory) else ():
            paths[_get_match_key(name)].append(os.path.join(directory, name))
        return paths

    def find_video(entry: Entry, base: str) -> Video | None:
        path = os.path.join(base, os.path.expanduser(entry.path))
        if video := resolve_video(path, frame_rate):
            return video
        if entry.is_exported and base and len(claims[_get_match_key(entry.path)]) == 1:
            # The path is that of the annotator's machine.
            path = os.path.join(base, os.path.basename(entry.path))
        parent, keys = os.path.dirname(path), _list_match_keys(entry)
        parents = [parent or ".", *([os.path.join(parent, entry.label)] if entry.label else [])]
        paths = [p for d in parents for key in keys for p in index_directory(d).get(key, ())]
        videos = [video for p in paths if (video := resolve_video(p, frame_rate))]
        return _select_match(entry, videos)

    references, claims = _list_references(entries), collections.defaultdict(set)
    for reference in references:
        claims[_get_match_key(reference.path)].add(reference.path)
    matched = [find_video(reference, str(file.parent)) for reference in references]
    # A list of whole videos has one base directory, so a missing one never matches elsewhere.
    if not any(matched) or (entries[0].bounds and not all(matched)):
        others = [None if r.is_path_inferred else find_video(r, "") for r in references]
        matched = _merge_bases(references, matched, others)
    if any(matched):
        return _create_dataset(entries, references, matched)
    if entries[0].is_path_inferred:
        raise ArgumentError(
            "splits",
            f"{str(file)!r} has no path column, and no video beside it is called"
            f" {entries[0].path!r}. Set data to the video and splits to the table.",
        )
    raise ArgumentError(
        "splits",
        f"None of the {len(references)} videos in {str(file)!r} exists, such as"
        f" {entries[0].path!r}. Paths are relative to the list's directory. Otherwise, set data to"
        " the directory of the videos and splits to the list.",
    )


def assign_splits(
    candidates: Mapping[Path, Sequence[Entry]], dataset: VideoDataset, root: Path
) -> VideoDataset:
    """Splits and labels `dataset` by the one set of lists in `candidates` that matches."""
    index = collections.defaultdict(list)
    for video in list_recordings(dataset.videos):
        index[_get_match_key(video.name)].append(video)
    references = {path: _list_references(entries) for path, entries in candidates.items()}
    matches = {path: _match_entries(entries, index, root) for path, entries in references.items()}
    matching_locations = [location for location, matched in matches.items() if any(matched)]
    if not matching_locations:
        location, example = next(iter(candidates)), next(iter(index.values()))[0].name
        if (first := candidates[location][0]).is_path_inferred:
            raise ArgumentError(
                "data",
                f"{str(location)!r} has no path column, and no video in {str(root)!r} is called"
                f" {first.path!r}. Set data to the video, or name the table after it.",
            )
        raise ArgumentError(
            "splits",
            f"No video in {str(root)!r}, such as {example!r}, is listed in {str(location)!r}, which"
            f" names {candidates[location][0].path!r} first. Set splits to their lists.",
        )
    if len(matching_locations) > 1:
        pair = f"{str(matching_locations[0])!r} and {str(matching_locations[1])!r}"
        raise ArgumentError(
            "splits", f"The lists in both {pair} fit these videos. Set splits to one of them."
        )
    (location,) = matching_locations
    assigned = _create_dataset(candidates[location], references[location], matches[location])
    return dataclasses.replace(assigned, skipped_files=dataset.skipped_files)


def _list_references(entries: Sequence[Entry]) -> list[Entry]:
    return list(dict.fromkeys(r for entry in entries for r in entry.list_references()))


def _merge_bases(
    references: Sequence[Entry], beside: Sequence[Video | None], working: Sequence[Video | None]
) -> list[Video | None]:
    """Adds the videos that only the working directory has, unless a path fits two videos."""
    pairs = list(zip(beside, working, strict=True))
    if any(second and not first for first, second in pairs):
        for reference, (first, second) in zip(references, pairs, strict=True):
            if first and second and os.path.realpath(first.path) != os.path.realpath(second.path):
                raise UserError(
                    f"The listed {reference.path!r} could be {first.path!r} or {second.path!r},"
                    " because other paths are relative to the working directory. Write absolute"
                    f" paths, as in {reference.location}."
                )
    return [first or second for first, second in pairs]


def _match_entries(
    entries: Sequence[Entry], index: Mapping[str, Sequence[Video]], root: Path
) -> list[Video | None]:
    """Tries an entry's whole path, then its class and stem, then its stem in a flat directory."""
    entry_parents = [_list_parents(entry.path) for entry in entries]
    # A looser match counts only where no other entry could claim the same video.
    claims: dict[tuple, set] = collections.defaultdict(set)
    for entry, parents in zip(entries, entry_parents, strict=True):
        claims[_get_match_key(entry.path), parents[-1:]].add(parents)
        claims[_get_match_key(entry.path), None].add(parents)
    by_directory = collections.defaultdict(list)
    for key, videos in index.items():
        for video in videos:
            by_directory[key, _list_parents(video.path)[-1:]].append(video)
    flat_parents = {_list_parents(f"{root}/video")[-1:], *((name,) for name in SPLIT_NAMES)}

    def find_video(entry: Entry, parents: tuple[str, ...]) -> Video | None:
        key = _get_match_key(entry.path)
        if entry.is_path_inferred:
            # A table's name may add to its video's, as in `a_labels.csv`.
            ends = [len(key), *(match.start() for match in re.finditer(r"[\W_]+\D", key))]
            prefixes = (key[:end] for end in sorted(ends, reverse=True))
            return _select_match(entry, next((index[p] for p in prefixes if p in index), ()))
        if not parents:
            labeled = by_directory.get((key, (_normalize_name(entry.label or ""),)))
            return _select_match(
                entry, labeled or [v for k in _list_match_keys(entry) for v in index.get(k, ())]
            )
        same_parent = by_directory.get((key, parents[-1:]), [])
        videos = [
            video for video in same_parent if _list_parents(video.path)[-len(parents) :] == parents
        ]
        if not videos and len(claims[key, parents[-1:]]) == 1:
            videos = same_parent
        if not videos and len(claims[key, None]) == 1:
            videos = [
                video for parent in flat_parents for video in by_directory.get((key, parent), ())
            ]
        if not videos and entry.is_exported and len(claims[key, None]) == 1:
            videos = list(index.get(key, ()))
        return _select_match(entry, videos)

    matched = list(map(find_video, entries, entry_parents))
    videos = [video for videos in index.values() for video in videos]
    if len(videos) == 1 and not any(matched) and all(e.is_path_inferred for e in entries):
        names = {entry.path for entry in entries}
        if len(names) == 1 or all(manifests.parse_split(Path(f"{n}.csv")) for n in names):
            return [videos[0]] * len(entries)
    return matched


def _select_match(entry: Entry, videos: Sequence[Video]) -> Video | None:
    name = entry.path.rpartition("/")[2]
    preferences: list[Callable[[Video], bool]] = [
        lambda video: entry.split in map(SPLIT_NAMES.get, _list_parents(video.path)[-2:]),
        lambda video: get_stem(os.path.basename(video.path)) == get_stem(name),
        lambda video: os.path.basename(video.path) == name,
    ]
    for prefer in preferences if len(videos) > 1 else ():
        videos = list(filter(prefer, videos)) or videos
    if len(videos) > 1:
        raise UserError(
            f"The listed {entry.path!r} could be {videos[0].path!r} or {videos[1].path!r}."
            f" List its full path in {entry.location}, or remove one."
        )
    return videos[0] if videos else None


def _create_dataset(
    entries: Sequence[Entry], references: Sequence[Entry], matched: Sequence[Video | None]
) -> VideoDataset:
    """`matched` has the video of each of `references`, which are those of `entries`."""
    has_labels = any(entry.label for entry in entries)
    spellings: dict[str, str] = {}
    splits: dict[str, dict[object, Video]] = collections.defaultdict(dict)
    missing, conflicts = collections.defaultdict(list), []
    locations: dict[tuple[str, object], str] = {}
    matches = dict(zip(references, _drop_contested_matches(references, matched), strict=True))
    pairs = sorted(ranges.resolve_rows(entries, matches), key=lambda p: p[0].split != "train")
    for entry, video in pairs:
        split = entry.split or "train"
        if video is None:
            missing[split].append(entry.path)
            continue
        label = (
            entry.label
            if has_labels or video.segment
            else _get_directory_label(entry.path) or _get_directory_label(video.name)
        )
        label = label and unicodedata.normalize("NFC", label)
        label = label and spellings.setdefault(label.casefold(), label)
        video = video._replace(name=video.name or entry.path, label=label)
        earlier_location = locations.setdefault((split, video.key), entry.location)
        if (earlier := splits[split].setdefault(video.key, video)).label != label:
            conflicts.append(
                f"{video.description} is listed as both {earlier.label!r} and {label!r}, in"
                f" {earlier_location}, and {entry.location}."
            )
            if not entry.is_exported:
                raise UserError(f"{conflicts[-1]} Keep one line.")
    if conflicts:
        _log.warning("%d segment(s) keep only their first label. %s", len(conflicts), conflicts[0])
    if has_labels and (unlabeled := [entry for entry in entries if not entry.label]):
        _log.warning(
            "%d of %d listed videos have no label, such as %r in %s.",
            *(len(unlabeled), len(entries), unlabeled[0].path, unlabeled[0].location),
        )
    dataset = VideoDataset.from_splits(
        {split: list(videos.values()) for split, videos in splits.items()}
    )
    return dataclasses.replace(dataset, missing=dict(missing))


def _drop_contested_matches(
    entries: Sequence[Entry], matched: Sequence[Video | None]
) -> list[Video | None]:
    """Where different file names in one split match one video, keeps only the exact match."""
    names = collections.defaultdict(set)
    for entry, video in zip(entries, matched, strict=True):
        if video and not entry.is_path_inferred:
            names[entry.split, video.path].add(os.path.basename(entry.path))

    def is_certain(entry: Entry, video: Video) -> bool:
        if entry.is_path_inferred:
            return True
        claims, name = names[entry.split, video.path], os.path.basename(video.path)
        if len(claims) == 1 or name in claims:
            return len(claims) == 1 or os.path.basename(entry.path) == name
        same_stem = [claim for claim in claims if get_stem(claim) == get_stem(name)]
        return same_stem == [os.path.basename(entry.path)]

    pairs = zip(entries, matched, strict=True)
    return [video if video and is_certain(entry, video) else None for entry, video in pairs]


def _get_directory_label(path: str) -> str | None:
    parent = path.rpartition("/")[0].rpartition("/")[2]
    return None if parent.lower() in ("", "..", *SPLIT_NAMES) else parent


def _list_match_keys(entry: Entry) -> list[str]:
    return [_get_match_key(name) for name in (entry.path, entry.alias) if name]


def _get_match_key(path: str) -> str:
    # macOS writes accents as separate characters.
    return unicodedata.normalize("NFC", get_stem(path.rpartition("/")[2])).casefold()


def _list_parents(path: str) -> tuple[str, ...]:
    return _split_normalized(path.rpartition("/")[0])


@functools.lru_cache(4096)
def _split_normalized(directory: str) -> tuple[str, ...]:
    return tuple(_normalize_name(part) for part in directory.split("/") if part.strip("."))


def _normalize_name(name: str) -> str:
    """Kinetics's `air drumming` is often the directory `air_drumming`."""
    return re.sub(r"[ _]+", " ", unicodedata.normalize("NFC", name).casefold())
