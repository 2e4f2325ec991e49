"""The types of a video and of a data set."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from data_pipelines.decoding.base import VideoReader
from data_pipelines.decoding.segment import SegmentReader
from data_pipelines.decoding.video_file import VideoFile
from data_pipelines.sampling import StoreResolution

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


class VideoLocation(Protocol):
    """The storage of a video that is not a video file."""

    def open(self, path: str) -> VideoReader:
        """Raises `VideoDecodeError`, naming `path`, if it cannot."""


class Video(NamedTuple):
    """One video of a data set, or a segment of one.

    Attributes:
        path: Its file or directory. For a record, its name under its data set's directory.
        name: Its path within its split, which stays the same when the data moves.
        label: Its class, if it has one.
        size: The bytes of its original file or record; for a directory, the number of images.
        location: None for a file.
        digest: A hash of its bytes; empty if they have not been read.
        fingerprint: Identifies its frames in any encoding. It is None until computed, and empty
            if the video is unreadable.
        regular_location: For a short video that is stored at a higher frame rate, its frames at
            the store's frame rate.
        segment: The start and end, in seconds from the first frame; None for the whole video.
    """

    path: str
    name: str = ""
    label: str | None = None
    size: int = 0
    location: VideoLocation | None = None
    digest: str = ""
    fingerprint: bytes | None = None
    regular_location: VideoLocation | None = None
    segment: tuple[float, float] | None = None

    @property
    def key(self) -> tuple[str, tuple[float, float] | None]:
        """Distinguishes it from the other videos and segments of a data set."""
        return self.path, self.segment

    def open(self) -> contextlib.closing[VideoReader]:
        """Opens it. A segment's times start at 0."""
        reader = self.open_recording()
        try:
            return contextlib.closing(
                SegmentReader(reader, *self.segment) if self.segment else reader
            )
        except BaseException:
            reader.close()
            raise

    def open_recording(self) -> VideoReader:
        """Opens the whole video, whatever `segment` is. The caller closes it."""
        return (self.location.open if self.location else VideoFile)(self.path)

    def get_recording(self) -> "Video":
        """Returns the whole video that a segment belongs to, without a label."""
        return self._replace(segment=None, label=None)


class Leak(NamedTuple):
    """A video that was removed from `split`, because it is a copy of a held-out one."""

    split: str
    video: Video
    held_out: Video


@dataclasses.dataclass(frozen=True)
class VideoDataset:
    """A data set's videos by split, each in name order.

    Attributes:
        missing: The listed videos that do not exist, by split. A split directory with no
            videos has an empty list.
        leaks: The videos that were removed from their splits.
        resolution: That of a store; otherwise None.
        skipped_files: The paths of visible files in its directories that belong to no video.
    """

    train: Sequence[Video] = ()
    val: Sequence[Video] = ()
    test: Sequence[Video] = ()
    missing: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    leaks: Sequence[Leak] = ()
    resolution: StoreResolution | None = None
    skipped_files: Sequence[str] = ()

    @property
    def splits(self) -> dict[str, Sequence[Video]]:
        """The splits that have videos."""
        return {split: getattr(self, split) for split in SPLITS if getattr(self, split)}

    @property
    def videos(self) -> list[Video]:
        """The videos of `train`, `val` and `test`, in that order."""
        return [*self.train, *self.val, *self.test]

    def map_splits(self, function: Callable[[Sequence[Video]], Sequence[Video]]) -> "VideoDataset":
        """Applies `function` to `train`, `val` and `test`, in that order."""
        train, val, test = map(function, (self.train, self.val, self.test))
        return dataclasses.replace(self, train=train, val=val, test=test)

    @staticmethod
    def from_splits(splits: dict[str, list[Video]]) -> "VideoDataset":
        train, val, test = (sorted(splits.get(s, ()), key=lambda v: v.name) for s in SPLITS)
        return VideoDataset(train, val, test)


def filter_labeled(videos: Sequence[Video]) -> list[Video]:
    """Returns the videos that have a class."""
    return [video for video in videos if video.label is not None]


def sample_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Returns at most `count` items, evenly spaced from the first to the last."""
    return [items[i] for i in np.unique(np.linspace(0, len(items) - 1, count).astype(int))]


def hash_listing(videos: Sequence[Video]) -> str:
    """Identifies a list of videos by their names and sizes, independent of their location."""
    digest = hashlib.sha256()
    for video in videos:
        digest.update(os.fsencode(f"{video.name}\0{video.size}\0"))
    return digest.hexdigest()
