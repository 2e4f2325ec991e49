"""Selects the clips of videos and of sliding windows, and groups them into sequential reads."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from data_pipelines import sampling
from data_pipelines.decoding.base import VideoReader
from data_pipelines.decoding.segment import SegmentReader
from data_pipelines.errors import ArgumentError
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video

_MIN_SECONDS = 0.01
# A task starts to decode at a keyframe that the previous task has passed. At this duration that
# repeats about 2% of the frames of a file with a keyframe every 10 s.
_SECONDS_PER_TASK = 240
_MAX_ROWS_PER_TASK = 2000
# A task's last batch is padded.
_MIN_BATCHES_PER_TASK = 4
# The last task of a long recording is split, because the other threads are idle during it.
_LAST_TASK_PART_COUNT = 3


class WindowRange(NamedTuple):
    """Consecutive sliding windows over a video of `duration` seconds."""

    window: float
    hop: float
    duration: float
    indices: range

    def compute_bounds(self) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, " n"]]:
        """Returns the start and the end of each window, in seconds from the video's start."""
        start = self.hop * np.arange(self.indices.start, self.indices.stop, dtype=float)
        return start, np.minimum(start + self.window, self.duration)


class ClipRequest(NamedTuple):
    """Rows of `clip_count` evenly spaced clips: one for `video`, or one for each of `windows`.

    Attributes:
        video_index: Identifies the video to the caller.
    """

    video_index: int
    video: Video
    clip_count: int
    windows: WindowRange | None = None

    @property
    def row_count(self) -> int:
        return len(self.windows.indices) if self.windows else 1

    def compute_frame_times(
        self, recording: VideoReader, clip: ClipConfig
    ) -> Float[np.ndarray, "rows clips frames"]:
        """Returns the time of each frame in `recording`, which is `video` without its segment."""
        segment = SegmentReader(recording, *self.video.segment) if self.video.segment else None
        times = self._compute_relative_times((segment or recording).duration, clip)
        return segment.to_recording_times(times) if segment else times

    def _compute_relative_times(
        self, duration: float, clip: ClipConfig
    ) -> Float[np.ndarray, "rows clips frames"]:
        count, sample_rate = sampling.compute_sample_grid(duration, clip, 1)
        if not self.windows:
            return (
                sampling.get_uniform_clip_indices(count, clip, self.clip_count)[None] / sample_rate
            )
        start, end = self.windows.compute_bounds()
        if clip.sampling == "sparse":
            fractions = sampling.get_sparse_fractions(clip, self.clip_count)
            offsets = np.multiply.outer(end - start, fractions)
            return np.minimum(start[:, None, None] + offsets, duration)
        fractions = np.arange(0.5, self.clip_count) / self.clip_count
        centers = (start[:, None] + np.outer(end - start, fractions)).ravel()
        indices = sampling.get_centered_clip_indices(count, clip, centers * sample_rate)
        return indices.reshape(-1, self.clip_count, clip.frames) / sample_rate


# The requests that one thread reads in order.
ReadTask = Sequence[ClipRequest]


def check_window(window: float | None, hop: float | None) -> None:
    if window is None and hop is not None:
        raise ArgumentError("window", f"hop={hop} is the spacing of windows. Set window too.")
    for name, seconds in (("window", window), ("hop", hop)):
        if seconds is not None and not _MIN_SECONDS <= seconds < math.inf:
            raise ArgumentError(
                name, f"{name}={seconds}. Expected at least {_MIN_SECONDS} seconds."
            )


def count_windows(duration: float, window: float, hop: float) -> int:
    """The last window is the first that reaches the end of the video."""
    return max(1, math.ceil(min(duration - window + hop, duration) / hop - 1e-6))


def group_by_recording(videos: Sequence[Video]) -> list[list[int]]:
    """Returns the indices of each recording's videos, in order of their start."""
    groups: dict[object, list[int]] = {}
    for index, video in enumerate(videos):
        groups.setdefault((video.path, video.location), []).append(index)
    return [sorted(group, key=lambda i: videos[i].segment or ()) for group in groups.values()]


def plan_tasks(requests: Iterable[ClipRequest], batch_size: int) -> list[ReadTask]:
    """Splits and groups `requests`, in order, into tasks whose clips fill several batches."""
    tasks: list[list[ClipRequest]] = []
    row_count, clip_count, seconds = 0, 0, 0.0
    parts = (_split_request(r, _get_row_limit(r), batch_size) for r in requests)
    for request in itertools.chain.from_iterable(parts):
        is_same_file = bool(tasks) and tasks[-1][-1].video.path == request.video.path
        is_long = seconds >= _SECONDS_PER_TASK or row_count >= _MAX_ROWS_PER_TASK
        min_clip_count = batch_size * (1 if is_long else _MIN_BATCHES_PER_TASK)
        if not tasks or (clip_count >= min_clip_count and (is_long or not is_same_file)):
            tasks.append([])
            row_count, clip_count, seconds = 0, 0, 0.0
        tasks[-1].append(request)
        row_count += request.row_count
        clip_count += request.row_count * request.clip_count
        seconds += _estimate_seconds(request)
    if len(tasks) > 1 and len(tasks[-1]) == 1:
        (last,) = tasks.pop()
        row_limit = last.row_count / _LAST_TASK_PART_COUNT
        tasks += [[part] for part in _split_request(last, row_limit, batch_size)]
    return list(tasks)


def _get_row_limit(request: ClipRequest) -> float:
    return (
        min(_SECONDS_PER_TASK / request.windows.hop, _MAX_ROWS_PER_TASK) if request.windows else 1
    )


def _split_request(
    request: ClipRequest, row_limit: float, batch_size: int
) -> Iterator[ClipRequest]:
    """Yields parts of `row_limit` rows, rounded up so that their clips fill whole batches."""
    if not (windows := request.windows):
        yield request
        return
    step = batch_size * math.ceil(row_limit / batch_size)
    for first in range(0, request.row_count, step):
        indices = windows.indices[first : first + step]
        yield request._replace(windows=windows._replace(indices=indices))


def _estimate_seconds(request: ClipRequest) -> float:
    """Returns the duration that a request covers. A whole video's is unknown, and counts as 0."""
    if request.windows:
        return min(request.row_count * request.windows.hop, request.windows.duration)
    start, end = request.video.segment or (0.0, 0.0)
    return end - start
