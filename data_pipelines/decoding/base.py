"""The interface of an open video, and helpers for its implementations."""

import abc
import contextlib
import math
from collections.abc import Iterator

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from data_pipelines.errors import VideoDecodeError

MAX_PIXELS = 8192 * 4320
# Tables round their times, so a frame this close to a bound, in frames, lies on it.
BOUND_TOLERANCE = 0.05
Frame = UInt8[np.ndarray, "height width 3"]


class VideoReader(abc.ABC):
    """An open video, for one thread.

    Attributes:
        duration: Seconds from the first frame to the last.
        frame_rate: Its typical frame rate.
        truncated_seconds: How much shorter it is than its header declares.
    """

    duration: float
    frame_rate: float
    truncated_seconds = 0.0

    @property
    def end_time(self) -> float:
        """Seconds from the first frame to the end of the last."""
        return self.duration + 1 / self.frame_rate

    @abc.abstractmethod
    def stream(self, times: Float[np.ndarray, " n"], short_side: int | None) -> Iterator[Frame]:
        """Yields the RGB frame at each of the ascending `times`, reduced to `short_side`."""

    def read_frames(self, times: Float[np.ndarray, " n"], short_side: int | None) -> list[Frame]:
        """Returns all of `stream`."""
        return list(self.stream(times, short_side))

    def find_frame_bounds(self, start: float, end: float) -> tuple[float, float]:
        """Returns the times of the first frame from `start`, and of the last one before `end`."""
        frames = get_frame_range(start, end, self.frame_rate)
        return frames.start / self.frame_rate, (frames.stop - 1) / self.frame_rate

    def read_frame_times(self) -> Float[np.ndarray, " frames"]:
        """Returns the time of every frame."""
        return np.arange(round(self.duration * self.frame_rate) + 1) / self.frame_rate

    def parallelize_if_large(self, thread_count: int) -> bool:
        """Decodes in `thread_count` threads and returns True, if more readers cost much memory."""
        return False

    def close(self) -> None:  # noqa: B027
        """Releases any file that it holds."""


class ConstantRateReader(VideoReader):
    """A reader whose frames are evenly spaced, and addressed by index."""

    def __init__(self, frame_count: int, frame_rate: float) -> None:
        self.frame_count, self.frame_rate = frame_count, frame_rate
        self.duration = (frame_count - 1) / frame_rate

    def stream(self, times: Float[np.ndarray, " n"], short_side: int | None) -> Iterator[Frame]:
        indices = np.minimum(
            (times * self.frame_rate + 0.5 + 1e-6).astype(int), self.frame_count - 1
        )
        distinct, repeats = np.unique(indices, return_counts=True)
        for frame, count in zip(
            self._read_frames(distinct, short_side), repeats.tolist(), strict=True
        ):
            yield from [frame] * count

    @abc.abstractmethod
    def _read_frames(
        self, indices: Int[np.ndarray, " n"], short_side: int | None
    ) -> Iterator[Frame]:
        """Yields the frames at the ascending `indices`."""


def get_frame_range(start: float, end: float, frame_rate: float) -> range:
    """Returns the indices of the evenly spaced frames whose times are in `[start, end)`."""
    return range(*(math.ceil(time * frame_rate - BOUND_TOLERANCE) for time in (start, end)))


def compute_output_size(width: float, height: float, short_side: int | None) -> tuple[int, int]:
    """Returns the width and height with the shorter at most `short_side`."""
    scale = min(1, short_side / min(width, height)) if short_side else 1
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize_frame(frame: Frame, size: tuple[int, int]) -> Frame:
    """Returns `frame` at the width and height `size`, by area interpolation."""
    if frame.shape[1::-1] == size:
        return frame
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def check_size(path: str, width: int, height: int) -> None:
    """Raises `VideoDecodeError` for frames of more than `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise VideoDecodeError(path, f"its {width}x{height} frames exceed 8K (8192x4320)")


@contextlib.contextmanager
def translate_decode_errors(path: str, *error_types: type[Exception]) -> Iterator[None]:
    """Raises exceptions of `error_types` as a `VideoDecodeError` that names `path`."""
    try:
        yield
    except VideoDecodeError:
        raise
    except error_types as error:
        reason = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
        raise VideoDecodeError(path, reason[:1].lower() + reason[1:]) from error
