"""Compresses videos for a store, on all cores."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np

from data_pipelines.errors import VideoDecodeError
from data_pipelines.identity import cache
from data_pipelines.sampling import StoreResolution
from data_pipelines.store import codec
from data_pipelines.store.layout import FRAMES_PER_RECORD
from data_pipelines.videos import Video

# Frames are compressed this many at a time.
_FRAMES_PER_CHUNK = 4 * FRAMES_PER_RECORD


class Track(NamedTuple):
    """A video's frames at one rate, as one packet each."""

    frame_rate: float
    packets: list[bytes]


class EncodedVideo(NamedTuple):
    """A fingerprinted video with its tracks, or with the reason that it has none.

    A short video has two tracks: at a higher frame rate for training, and at the store's.
    """

    video: Video
    tracks: Sequence[Track] = ()
    error: str = ""


class _TrackPlan(NamedTuple):
    video: Video
    counts_and_rates: Sequence[tuple[int, float]] = ()
    error: str = ""


def encode_videos(
    videos: Sequence[Video],
    resolution: StoreResolution,
    pool: joblib.Parallel,
    shortest_segments: Mapping[str, float],
) -> Iterator[EncodedVideo]:
    """Yields each video's tracks. `shortest_segments` has seconds by path, where there are any."""
    directory = cache.get_cache_directory()
    plans = list(
        pool(
            joblib.delayed(_plan_tracks)(directory, v, resolution, shortest_segments.get(v.path))
            for v in videos
        )
    )
    parts = pool(
        joblib.delayed(_encode_part)(plan.video, indices / rate, resolution)
        for plan in plans
        for count, rate in plan.counts_and_rates
        for indices in _partition_frames(count)
    )
    for video, counts_and_rates, error in plans:
        tracks = []
        for count, rate in counts_and_rates:
            tracks.append(Track(rate, []))
            for packets, failure in itertools.islice(parts, len(_partition_frames(count))):
                tracks[-1].packets.extend(packets)
                error = error or failure
        yield EncodedVideo(video, () if error else tracks, error)
    next(parts, None)  # The pool takes no new work until this has ended.


def _partition_frames(count: int) -> list[np.ndarray]:
    """Divides a video's frames among the cores, in whole chunks. Few parts mean few seeks."""
    size = _FRAMES_PER_CHUNK * max(1, math.ceil(count / _FRAMES_PER_CHUNK / joblib.cpu_count()))
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


def _plan_tracks(
    cache_directory: Path, video: Video, resolution: StoreResolution, shortest_segment: float | None
) -> _TrackPlan:
    video = cache.identify_video(cache_directory, video)
    try:
        with video.open() as reader:
            duration, frame_rate = reader.duration, reader.frame_rate
    except VideoDecodeError as error:
        return _TrackPlan(video, error=error.reason)
    if shortest_segment:
        # A short segment is sampled at a higher rate, as a short video is.
        factor = math.ceil(resolution.min_frames / resolution.fps / shortest_segment)
        rate = min(frame_rate, factor * resolution.fps)
        grid = dataclasses.replace(resolution, fps=rate, min_frames=1).compute_sample_grid(duration)
        return _TrackPlan(video, [grid])
    counts_and_rates = [resolution.compute_sample_grid(duration)]
    if resolution.is_too_short(duration) and duration * resolution.fps >= 1:
        counts_and_rates.append(
            dataclasses.replace(resolution, min_frames=1).compute_sample_grid(duration)
        )
    return _TrackPlan(video, counts_and_rates)


def _encode_part(
    video: Video, times: np.ndarray, resolution: StoreResolution
) -> tuple[list[bytes], str]:
    """Returns the packets, or the reason that there are none."""
    try:
        with video.open() as reader:
            frames, packets = reader.stream(times, resolution.short_side), []
            while chunk := list(itertools.islice(frames, _FRAMES_PER_CHUNK)):
                packets += codec.encode_frames(chunk)
            return packets, ""
    except VideoDecodeError as error:
        return [], error.reason
