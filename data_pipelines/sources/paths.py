"""Data given as a path: a video, a directory, a list file, a store or a TFDS data set."""

import dataclasses
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeGuard

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.identity.cache import identify_videos
from data_pipelines.sources import directories, duplicates, manifests, matching, splits, tfds
from data_pipelines.store import layout, reading
from data_pipelines.videos import SPLIT_NAMES, SPLITS, Video, VideoDataset, filter_labeled

PathLike = str | os.PathLike[str]
FRAME_RATE = 25.0
_log = logging.getLogger(__package__)


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def open_dataset(
    path: PathLike, lists_path: PathLike = "", split: int = 1, frame_rate: float = FRAME_RATE
) -> VideoDataset:
    """Lists and fingerprints a data set, and removes its leaks. See `list_dataset`."""
    return identify_dataset(list_dataset(path, lists_path, split, frame_rate))


def identify_dataset(dataset: VideoDataset) -> VideoDataset:
    """Fingerprints the videos of `dataset`, and removes its leaks with a warning."""
    identified = iter(identify_videos(dataset.videos))
    dataset = duplicates.remove_leaks(
        dataset.map_splits(lambda videos: [next(identified) for _ in videos])
    )
    if leaks := dataset.leaks:
        _log.warning(
            "%d video(s) are copies of held-out ones, and are left out: %s matches %s.",
            *(len(leaks), leaks[0].video.description, leaks[0].held_out.description),
        )
    return dataset


def list_dataset(
    path: PathLike, lists_path: PathLike = "", split: int = 1, frame_rate: float = FRAME_RATE
) -> VideoDataset:
    """Lists a data set, without decoding it.

    Args:
        path: A video, a directory of videos, a list file, a prepared store or a TFDS data set.
        lists_path: A list, or a directory of lists, that assigns those videos to splits.
        split: The number of a UCF101 or HMDB51 split.
        frame_rate: The frame rate of videos that are stored as images.

    Returns:
        The videos by split, each split in name order.

    Raises:
        UserError: If there are no videos, or a list is ambiguous.
    """
    root, name = _resolve_root(path), os.fspath(path)
    remedy = "Set data to a video, a directory of videos, a .txt, .csv or .tsv list, or a store."
    if not name or not root.exists():
        raise ArgumentError("data", f"The data {name!r} does not exist. {remedy}")
    if root.is_file() and not (manifests.is_list(root) or directories.has_video_extension(root)):
        manifests.check_format(root)
        raise ArgumentError("data", f"{name!r} is not a video, a directory or a list. {remedy}")
    candidates = splits.read_split_lists(Path(lists_path).expanduser(), split) if lists_path else {}
    dataset = _list_root(root, frame_rate, ignore_splits=bool(candidates))
    if candidates:
        assigned = matching.assign_splits(candidates, dataset, root)
        # One video selects its own rows, so the others are not missing.
        missing = {} if root.is_file() and not manifests.is_list(root) else assigned.missing
        dataset = dataclasses.replace(assigned, resolution=dataset.resolution, missing=missing)
        _warn_of_coarse_segments(dataset)
    warn_of_missing_videos(dataset)
    return dataset


def expand_path(path: PathLike, frame_rate: float) -> VideoDataset:
    """Lists one video file, or all the videos of a directory, list or store."""
    check_paths_exist([path])
    root = _resolve_root(path)
    if file_io.is_remote(root) or root.is_dir() or (root.is_file() and manifests.is_list(root)):
        return _list_root(root, frame_rate, ignore_splits=True)
    file = os.path.expanduser(path)
    video = directories.resolve_video(file, frame_rate) or Video(file)
    return VideoDataset([video._replace(name=root.name)])


def warn_of_missing_videos(dataset: VideoDataset) -> None:
    for split, missing in dataset.missing.items():
        if missing:
            _log.warning(
                "%d of %d listed %s videos are missing, such as %r.",
                *(len(missing), len(missing) + len(getattr(dataset, split)), split, missing[0]),
            )


def check_paths_exist(paths: Iterable[PathLike]) -> None:
    for path in [os.fspath(path) for path in paths]:
        # The path of one of several image sequences in a directory is a pattern.
        if not (file_io.resolve_path(path).exists() or directories.resolve_video(path, FRAME_RATE)):
            raise UserError(f"{path!r} does not exist. Give video files or directories.")


def _warn_of_coarse_segments(dataset: VideoDataset) -> None:
    """A store keeps a higher frame rate only for the short segments that it was prepared with."""
    resolution, count = dataset.resolution, 0
    for video in dataset.videos:
        if resolution and video.segment and isinstance(video.location, reading.StoreLocation):
            records, seconds = video.location.record_range, video.segment[1] - video.segment[0]
            is_regular = records is not None and records.frame_rate == resolution.fps
            count += is_regular and resolution.is_too_short(seconds)
    if 2 * count > len(dataset.videos):
        _log.warning(
            "%d segments are short for a store of %s, so their clips may repeat frames. Prepare a"
            " store from the table, or set data to the original videos.",
            *(count, resolution),
        )


def _resolve_root(path: PathLike) -> Any:
    """Returns a local `Path`, or the `epath.Path` of a store in a bucket."""
    if not file_io.is_remote(path):
        return Path(path).expanduser()
    if not layout.is_store(root := file_io.resolve_path(path)):
        raise UserError(
            f"{os.fspath(path)!r} is not a prepared store, and only stores are read from a bucket."
            " Prepare a store there from local videos."
        )
    return root


def _list_root(root: Any, frame_rate: float, ignore_splits: bool) -> VideoDataset:
    """With `ignore_splits`, `train/` and `test/` are ordinary subdirectories."""
    with file_io.translate_os_errors("read", root):
        if root.is_file() and not manifests.is_list(root):
            video = directories.resolve_video(str(root), frame_rate) or Video(str(root))
            return VideoDataset([video._replace(name=root.name)])
        if root.is_file():
            return matching.locate_entries(manifests.read_entries(root), root, frame_rate)
        if layout.is_store(root):
            return reading.open_store(root)
        if directory := tfds.find_dataset(root):
            return tfds.open_tfds(directory, frame_rate)
        if ignore_splits:
            return directories.scan_directory(root, frame_rate)
        return _add_adjacent_segments(directories.list_directory(root, frame_rate), root)


def _add_adjacent_segments(dataset: VideoDataset, root: Path) -> VideoDataset:
    """Adds to unlabeled recordings the segments of tables such as `train.csv` in their `root`."""
    files = [f for f in sorted(root.iterdir()) if f.stem.lower() in SPLIT_NAMES and f.is_file()]
    files = list(filter(manifests.is_list, files))
    if not files or filter_labeled(dataset.videos):
        return dataset
    try:
        entries = [entry for file in files for entry in splits.read_list(file)]
        if not all(entry.bounds for entry in entries):
            return dataset
        labeled = matching.assign_splits({root: entries}, dataset, root)
    except UserError as error:
        _log.warning("Ignoring the lists in %r. %s", str(root), error)
        return dataset
    _log.info("Labels are from %s.", ", ".join(repr(str(file)) for file in files))
    # A whole recording would leak any of its segments that another split has.
    divided = {(split, v.path) for split, videos in labeled.splits.items() for v in videos}
    merged = {}
    for split in SPLITS:
        others = {path for other, path in divided if other != split}
        whole = [video for video in getattr(dataset, split) if video.path not in others]
        merged[split] = [*whole, *getattr(labeled, split)]
    return dataclasses.replace(
        VideoDataset.from_splits(merged),
        missing=dataset.missing | labeled.missing,
        skipped_files=[path for path in dataset.skipped_files if Path(path) not in files],
    )
