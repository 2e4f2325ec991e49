"""Measures the frame rate, the size and the speed of motion of unlabeled videos."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float

from data_pipelines import loader
from data_pipelines.errors import VideoDecodeError
from data_pipelines.videos import Video, sample_evenly

_WINDOW_COUNT = 48
_WINDOW_FRAME_COUNT = 41
_MAX_LAG = 20
_SIZE, _CELL_SIZE = 64, 8
# Faster videos are sampled at a fraction of their frame rate.
_MAX_FRAME_RATE = 31.0
# Motion has changed once its autocorrelation is this fraction of that at a lag of one frame. The
# variance at a lag of 0 would include the noise.
_CORRELATION_THRESHOLD = 0.4


class TimeScale(NamedTuple):
    """Medians over a sample of videos.

    Attributes:
        frame_rate: The videos' frame rate or, if that is over 31, an integer fraction of it.
        short_side: The shorter side of a frame in pixels, up to 64.
        duration: The length of a video or segment in seconds.
        motion_seconds: The time for which the direction of motion persists.
    """

    frame_rate: float
    short_side: int
    duration: float
    motion_seconds: float


class _Window(NamedTuple):
    frame_rate: float
    short_side: int
    duration: float
    autocorrelation: Float[np.ndarray, " lags"] | None


def measure_time_scale(videos: Sequence[Video]) -> TimeScale | None:
    """Reads up to 48 short windows of `videos`. Returns None if none is readable."""
    sample = sample_evenly(videos, _WINDOW_COUNT)
    count = max(1, _WINDOW_COUNT // max(1, len(sample)))
    results = loader.map_in_threads(sample, lambda video: _measure_windows(video, count))
    windows = [w for result in results if not isinstance(result, VideoDecodeError) for w in result]
    if not windows:
        return None
    # The lower median is a frame rate that some video has.
    frame_rate, short_side, duration = (
        statistics.median_low(values) for values in list(zip(*windows, strict=True))[:3]
    )
    curves = [w.autocorrelation for w in windows if w.autocorrelation is not None]
    lag = _find_decay_lag(np.median(curves, 0)) if curves else 1
    return TimeScale(frame_rate, short_side, duration, lag / frame_rate)


def _find_decay_lag(autocorrelation: Float[np.ndarray, " lags"]) -> int:
    """`autocorrelation` starts at a lag of 1."""
    is_low = autocorrelation <= _CORRELATION_THRESHOLD * max(autocorrelation[0], 0)
    return int(is_low.argmax()) + 1 if is_low.any() else _MAX_LAG


def _measure_windows(video: Video, count: int) -> list[_Window]:
    windows = []
    with video.open() as reader:
        frame_rate = reader.frame_rate / math.ceil(reader.frame_rate / _MAX_FRAME_RATE)
        frame_count = min(_WINDOW_FRAME_COUNT, int(reader.duration * frame_rate + 1e-3) + 1)
        slack = max(0, int(reader.duration * frame_rate) + 1 - frame_count)
        for start in np.unique((np.arange(0.5, count) / count * slack).astype(int)):
            frames = reader.read_frames((start + np.arange(frame_count)) / frame_rate, _SIZE)
            short_side = min(frames[0].shape[:2])
            windows.append(_Window(frame_rate, short_side, reader.end_time, _correlate(frames)))
    return windows


def _correlate(frames: Sequence[np.ndarray]) -> Float[np.ndarray, " lags"] | None:
    """Returns the autocorrelation of the normal flow, or None if nothing moves."""
    if len(frames) < 3:
        return None
    gray = np.float32([cv2.resize(frame, (_SIZE, _SIZE)).mean(-1) for frame in frames])
    dt, gradients = np.diff(gray, axis=0), np.stack(np.gradient(gray[1:] + gray[:-1], axis=(1, 2)))

    def pool_cells(x: np.ndarray) -> np.ndarray:
        return x.reshape(*x.shape[:-2], -1, _CELL_SIZE, _SIZE // _CELL_SIZE, _CELL_SIZE).mean(
            (-3, -1)
        )

    texture = pool_cells(np.square(gradients).sum(0))
    flow = pool_cells(gradients * dt) / (texture + 0.05 * texture.mean() + 1e-6)
    flow -= flow.mean((2, 3), keepdims=True)  # The camera's motion.
    if not (variance := np.square(flow).mean()):
        return None
    lags = range(1, min(_MAX_LAG, len(dt) - 1) + 1)
    covariances = [(flow[:, lag:] * flow[:, :-lag]).mean() for lag in lags]
    return np.pad(covariances, (0, _MAX_LAG - len(lags))) / variance
