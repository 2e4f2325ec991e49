"""Finds the video behind a path of an embeddings file, which may name a record of a store."""

import functools
import os

from data_pipelines import file_io, sources
from data_pipelines.errors import VideoDecodeError
from data_pipelines.sources import directories
from data_pipelines.store import layout
from data_pipelines.videos import Video

_TFDS_FILES = "dataset_info.json", "features.json"


def get_identity(path: str) -> str:
    """Returns the same string for every spelling of `path`."""
    return path if file_io.is_remote(path) else os.path.realpath(os.path.expanduser(path))


def is_present(path: str) -> bool:
    """Returns whether `path` is a video or lies in a data set of records, without opening it."""
    return bool(directories.resolve_video(path, sources.FRAME_RATE) or _find_dataset(path))


class RecordingFinder:
    """Lists each store or TFDS data set once. `frame_rate` is that of image sequences."""

    def __init__(self, frame_rate: float = sources.FRAME_RATE) -> None:
        self._frame_rate = frame_rate
        self._list_records = functools.cache(self._read_records)

    def find_video(self, path: str) -> Video:
        """Returns the whole recording at `path`, or raises `VideoDecodeError`."""
        path = file_io.get_absolute_path(path)
        if video := directories.resolve_video(path, self._frame_rate):
            return video
        if (root := _find_dataset(path)) and path in (records := self._list_records(root)):
            return records[path]
        is_directory = os.path.isdir(path)
        raise VideoDecodeError(path, "it is not one video" if is_directory else "it does not exist")

    def _read_records(self, root: str) -> dict[str, Video]:
        videos = sources.collect_videos(root, self._frame_rate)
        return {file_io.get_absolute_path(video.path): video.get_recording() for video in videos}


def _find_dataset(path: str) -> str | None:
    """Returns the store or TFDS data set that contains the record at `path`."""
    parents = file_io.resolve_path(file_io.get_absolute_path(path)).parents
    # The last two parents of a remote path are outside its bucket.
    for parent in parents[: -2 if file_io.is_remote(path) else None]:
        is_tfds = all(os.path.exists(parent / name) for name in _TFDS_FILES)
        if is_tfds or layout.is_store(parent):
            return str(parent)
    return None
