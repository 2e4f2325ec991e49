"""Data given as Python objects: paths, arrays, and sequences or Grain data sources of them."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from data_pipelines.decoding.arrays import ArrayLocation, Pixels, hash_pixels
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.sampling import StoreResolution
from data_pipelines.sources import paths as path_sources
from data_pipelines.sources.paths import FRAME_RATE, PathLike, is_path
from data_pipelines.videos import SPLIT_NAMES, SPLITS, Video, VideoDataset

# A repeated `grain.MapDataset` has the length `sys.maxsize`, or a fraction of it once sliced.
_MAX_ITEM_COUNT = 10**9


class _RandomAccess(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any, /) -> Any: ...


type VideoInput = PathLike | _RandomAccess | Iterable[Any]


def open_collection(
    items: VideoInput, frame_rate: float = FRAME_RATE, remove_leaks: bool = True
) -> VideoDataset:
    """Lists a data set that is given as Python objects.

    Args:
        items: A sequence, a uint8 array [videos, frames, height, width, 3] or a Grain data source;
            or a mapping from `train`, `val` and `test` to those. An item is a path, a uint8 array
            [frames, height, width, 3], a pair `(video, label)`, or a mapping with the keys `video`
            and optionally `label`. A data source is read once here, and again on demand.
        frame_rate: The frame rate of arrays and image sequences.
        remove_leaks: Whether to fingerprint the videos, and remove copies of held-out ones.

    Returns:
        The videos in the given order. Without split names, all are training videos.

    Raises:
        ArgumentError: If a collection is empty, infinite or unordered, or an item is invalid.
    """
    splits, resolutions = {}, set()
    missing: dict[str, list[str]] = {}
    for split, collection in _parse_splits(items).items():
        videos: list[Video] = []
        for listing in _list_items(collection, split, frame_rate, frame_rate, with_digests=True):
            videos += listing.videos
            resolutions.add(listing.resolution)
            if names := list(itertools.chain(*listing.missing.values())):
                missing[split] = [*missing.get(split, ()), *names]
        if not videos:
            raise ArgumentError("data", f"data has no {split} videos. Give at least one.")
        # Name order then equals the given order.
        splits[split] = [v._replace(name=f"{i:09}/{v.name}") for i, v in enumerate(videos)]
    if len(resolutions := resolutions - {None}) > 1:
        raise ArgumentError(
            "data", "data has stores of different resolutions. Prepare them with one config."
        )
    dataset = dataclasses.replace(
        VideoDataset.from_splits(splits), missing=missing, resolution=next(iter(resolutions), None)
    )
    path_sources.warn_of_missing_videos(dataset)
    return path_sources.identify_dataset(dataset) if remove_leaks else dataset


def collect_videos(
    paths: VideoInput,
    frame_rate: float = FRAME_RATE,
    required_resolution: StoreResolution | None = None,
    array_fps: float | None = None,
) -> list[Video]:
    """Lists videos for inference, whatever their splits.

    Args:
        paths: What `open_collection` accepts, a single item, or a finite iterable of items.
        frame_rate: The frame rate of image sequences.
        required_resolution: The resolution that a store must satisfy.
        array_fps: The frame rate of arrays; by default `frame_rate`.

    Returns:
        The videos in the given order. An array's path is its index.

    Raises:
        UserError: If a path does not exist, an item is invalid or a store is too coarse.
    """
    is_item = "video" in paths if isinstance(paths, Mapping) else _is_single_array(paths)
    if is_item or not (is_path(paths) or _has_random_access(paths) or _is_iter_dataset(paths)):
        paths = list(paths) if not is_item and isinstance(paths, Iterable) else [paths]
    array_fps, videos, item_count = frame_rate if array_fps is None else array_fps, [], 0
    for collection in _parse_splits(paths).values():
        for listing in _list_items(collection, "", frame_rate, array_fps, item_count):
            resolution, item_count = listing.resolution, item_count + 1
            if (
                required_resolution
                and resolution
                and not resolution.satisfies_resolution(required_resolution)
            ):
                raise UserError(
                    f"The store of {listing.videos[0].path!r} is too coarse: it has {resolution},"
                    f" and this run needs {required_resolution}. Give the original videos."
                )
            path_sources.warn_of_missing_videos(listing)
            videos += listing.videos
    return videos


def list_videos(paths: VideoInput) -> list[str]:
    """Returns the path of the video of each row of `Model.embed(paths)`."""
    return [video.path for video in collect_videos(paths)]


def _parse_splits(items: Any) -> dict[str, _RandomAccess]:
    if not isinstance(items, Mapping):
        return {"train": _validate_collection(items)}
    splits = {SPLIT_NAMES.get(key): value for key, value in items.items()}
    if None in splits or len(splits) < max(1, len(items)):
        raise ArgumentError(
            "data",
            f"The mapping of videos has the keys {list(items)[:5]}. Use train, val and test, each"
            " at most once.",
        )
    return {split: _validate_collection(splits[split]) for split in SPLITS if split in splits}


def _validate_collection(items: Any) -> _RandomAccess:
    if is_path(items):
        return [items]
    if _is_single_array(items):
        problem = f"one array of shape {tuple(items.shape)}"
        remedy = "Give a list of videos, or an array [videos, frames, height, width, 3]."
    elif isinstance(items, Mapping) or not _has_random_access(items):
        problem = f"a {type(items).__name__}, which cannot be indexed by position"
        remedy = "Give a list, an array, or a Grain data source or MapDataset."
    elif len(items) > _MAX_ITEM_COUNT:
        problem, remedy = "an infinite data set", "Remove its repeat(); training repeats the data."
    else:
        return np.asarray(items) if _is_array(items) else items
    raise ArgumentError("data", f"The videos are given as {problem}. {remedy}")


def _list_items(
    items: _RandomAccess,
    split: str,
    frame_rate: float,
    array_fps: float,
    first_index: int = 0,
    with_digests: bool = False,
) -> Iterator[VideoDataset]:
    """Yields each item's videos. An array's path is `split[index]`, or without `split` `index`."""
    for index in range(len(items)):
        description = f"The {split} item at index {index}".replace("  ", " ")
        video, label = _parse_item(items[index], description)
        if not isinstance(video, np.ndarray):
            yield _apply_label(path_sources.expand_path(video, frame_rate), label)
            continue
        if not 0 < array_fps < math.inf:
            raise ArgumentError("fps", f"Got fps={array_fps}. Give the arrays' frame rate.")
        is_in_memory = isinstance(items, list | tuple | np.ndarray)
        pixels = video if is_in_memory else functools.partial(_read_item, items, index, description)
        path = f"{split}[{index}]" if split else str(first_index + index)
        location, digest = (
            ArrayLocation(pixels, array_fps),
            hash_pixels(video) if with_digests else "",
        )
        yield VideoDataset([Video(path, "", label, video.nbytes, location, digest)])


def _read_item(items: _RandomAccess, index: int, description: str) -> Pixels:
    return np.asarray(_parse_item(items[index], description)[0])


def _parse_item(item: Any, description: str) -> tuple[str | Pixels, str | None]:
    video: Any = item
    label: Any = None
    if isinstance(item, Mapping):
        if "video" not in item:
            raise ArgumentError("data", f"{description} has the keys {list(item)}. Add 'video'.")
        video, label = item["video"], item.get("label")
    elif isinstance(item, tuple | list) and len(item) == 2 and np.ndim(item[1]) < 3:
        video, label = item  # Otherwise it is a video of two frames.
    if np.ndim(label):
        raise ArgumentError(
            "data", f"{description} has a label of shape {np.shape(label)}. Give one class."
        )
    if label is not None:
        label = np.asarray(label).item()
        label = os.fsdecode(label) if isinstance(label, bytes) else str(label)
    if is_path(video):
        return os.fspath(video), label
    try:
        pixels = np.asarray(video)
    except ValueError:  # Its frames have different shapes.
        pixels = np.array(None)
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] != 3 or not pixels.size:
        actual = f"{pixels.dtype} of shape {pixels.shape}" if pixels.ndim else type(video).__name__
        raise ArgumentError(
            "data",
            f"{description} is {actual}. Give each video as a path, or as uint8 RGB frames,"
            " [frames, height, width, 3].",
        )
    return pixels, label


def _apply_label(listing: VideoDataset, label: str | None) -> VideoDataset:
    """Without `label`, keeps the listed labels, unless they are the names of split directories."""
    splits = {SPLIT_NAMES.get(v.label.lower()) for v in listing.videos if v.label}
    if label is None and (None in splits or "train" not in splits):
        return listing
    return listing.map_splits(lambda videos: [video._replace(label=label) for video in videos])


def _is_array(value: Any) -> bool:
    """Recognizes NumPy, JAX and pandas objects, but not arrays on disk, such as HDF5 data sets."""
    return hasattr(value, "__array__") and hasattr(value, "tolist")


def _is_single_array(value: Any) -> bool:
    return _is_array(value) and value.ndim != 5 and getattr(value.dtype, "kind", "u") not in "USO"


def _has_random_access(value: Any) -> bool:
    return hasattr(value, "__len__") and hasattr(value, "__getitem__")


def _is_iter_dataset(value: Any) -> bool:
    """Recognizes a `grain.IterDataset`, which may be infinite, without importing Grain."""
    return hasattr(value, "mp_prefetch")
