"""Reads the durations and frame rates of recordings, opening each once."""

from collections.abc import Sequence
from typing import NamedTuple

from data_pipelines.errors import VideoDecodeError
from data_pipelines.parallel import map_videos
from data_pipelines.videos import Video, list_recordings


class Timing(NamedTuple):
    """A video's length in seconds, including its last frame, and its frame rate."""

    duration: float
    frame_rate: float


def read_timing(video: Video) -> Timing:
    with video.open() as reader:
        return Timing(reader.end_time, reader.frame_rate)


def read_recording_timings(videos: Sequence[Video]) -> dict[str, Timing]:
    """Returns the timing of each readable recording of `videos`, by path."""
    recordings = [video._replace(fingerprint=None) for video in list_recordings(videos)]
    timings = map_videos(_try_read_timing, recordings, "Opening") if recordings else []
    return {v.path: timing for v, timing in zip(recordings, timings, strict=True) if timing}


def _try_read_timing(video: Video) -> Timing | None:
    try:
        return read_timing(video)
    except VideoDecodeError:
        return None
