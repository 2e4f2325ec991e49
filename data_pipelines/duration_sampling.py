"""Samples training examples from long recordings, in proportion to their duration."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from data_pipelines.identity.fingerprint import read_duration
from data_pipelines.identity.spans import locate_spans
from data_pipelines.sampling import ClipConfig
from data_pipelines.timing import read_recording_timings
from data_pipelines.videos import Video, has_segments
from data_pipelines.views import FIRST_MOMENT_ID

Sampling = Literal["auto", "video", "duration"]
_LONG_VIDEO_SECONDS = 30.0
# The methods were designed for videos of this length.
_WINDOW_SECONDS = 10.0
# If the total duration is less than this many windows, they are shortened.
_MIN_WINDOW_COUNT = 8


class Moment(NamedTuple):
    """Where one example is sampled.

    Attributes:
        video_index: The index of its video.
        window: The start and the length in seconds of the part of that video that it lies in.
        moment_id: Its `Batch.video`. Those of overlapping windows differ by at most 1.
    """

    video_index: int
    window: tuple[float, float]
    moment_id: int


def uses_duration(videos: Sequence[Video], sampling: Sampling) -> bool:
    """Resolves `auto`: true for one video, for segments, and if most time is in long videos."""
    if sampling != "auto":
        return sampling == "duration"
    durations = [read_duration(video.fingerprint) for video in videos if video.fingerprint]
    long_seconds = sum(seconds for seconds in durations if seconds > _LONG_VIDEO_SECONDS)
    return len(videos) == 1 or has_segments(videos) or 2 * long_seconds > sum(durations)


@dataclasses.dataclass(frozen=True, eq=False)
class DurationSampler:
    """The videos of a data set end to end, divided into `len(self)` strata of equal duration.

    An example lies in a window around a random time of its stratum. A window acts as a trimmed
    video: all clips of the example are from it.

    Attributes:
        boundaries: The time at which each video starts, and then the total duration.
        positions: Each video's start on the time axis of its recording, in units of `id_seconds`.
        first_ids: The moment ID at which that axis starts.
        window_seconds: The length of a window.
        id_seconds: The time between consecutive moment IDs, which is a window and a clip.
        has_negatives: Whether any two moments are distant enough to be negatives.
    """

    boundaries: Float[np.ndarray, " videos+1"]
    positions: Float[np.ndarray, " videos"]
    first_ids: Int[np.ndarray, " videos"]
    window_seconds: float
    id_seconds: float
    has_negatives: bool

    @staticmethod
    def from_videos(
        videos: Sequence[Video], clip: ClipConfig, clip_count: int
    ) -> "DurationSampler":
        """Measures `videos`, for examples that span `clip_count` clips. Opens each file once."""
        clip_seconds = clip.frames / clip.fps
        example_seconds, timings = clip_count * clip_seconds, read_recording_timings(videos)
        durations = np.full(len(videos), example_seconds)  # So that unreadable ones are reported.
        for index, video in enumerate(videos):
            if timing := timings.get(video.path):
                start, end = video.segment or (0.0, math.inf)
                durations[index] = max(min(end, timing.duration) - start, 1 / timing.frame_rate)
        longest = max(_WINDOW_SECONDS, 2 * example_seconds)
        window = float(np.clip(durations.sum() / _MIN_WINDOW_COUNT, example_seconds, longest))
        id_seconds, spans = window + clip_seconds, locate_spans(videos)
        groups, starts = np.array([s.group for s in spans]), np.array([s.start for s in spans])
        origins = np.full(groups.max() + 1, np.inf)
        np.minimum.at(origins, groups, starts)
        positions, id_counts = (starts - origins[groups]) / id_seconds, np.zeros(len(origins), int)
        # An unused ID separates two recordings.
        np.maximum.at(id_counts, groups, (positions + durations / id_seconds).astype(int) + 2)
        first_ids = (FIRST_MOMENT_ID + id_counts.cumsum() - id_counts)[groups]
        margins = np.minimum(window, durations) / 2
        lowest, highest = (
            first_ids + (positions + centers / id_seconds).astype(int)
            for centers in (margins, durations - margins)
        )
        boundaries = np.concatenate([[0], durations.cumsum()])
        has_negatives = bool(highest.max() - lowest.min() > 1)
        return DurationSampler(boundaries, positions, first_ids, window, id_seconds, has_negatives)

    @property
    def seconds(self) -> float:
        return float(self.boundaries[-1])

    def __len__(self) -> int:
        return max(len(self.positions), math.ceil(self.seconds / self.window_seconds))

    def sample_moment(self, stratum: int, rng: np.random.Generator) -> Moment:
        time = (stratum + rng.random()) * self.seconds / len(self)
        index = min(int(self.boundaries.searchsorted(time, "right")), len(self.positions)) - 1
        origin, end = self.boundaries[index : index + 2].tolist()
        length = min(self.window_seconds, end - origin)
        # Scaled rather than clipped, so that windows do not accumulate at the ends.
        start = (time - origin) / (end - origin) * (end - origin - length)
        position = self.positions[index] + (start + length / 2) / self.id_seconds
        return Moment(index, (start, length), int(self.first_ids[index]) + int(position))

    def list_windows(self, videos: Sequence[Video], count: int) -> list[Video]:
        """Returns a segment from each of up to `count` strata of `videos`, evenly spaced."""
        rng, segments = np.random.default_rng(0), []
        for stratum in np.unique(np.linspace(0, len(self) - 1, count).astype(int)).tolist():
            index, (start, length), _ = self.sample_moment(stratum, rng)
            start += (videos[index].segment or (0.0,))[0]
            segments.append(videos[index]._replace(segment=(start, start + length)))
        return segments
