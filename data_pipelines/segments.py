"""Measures segments, and labels the time between them."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence

from data_pipelines.decoding.base import get_frame_range
from data_pipelines.sources import duplicates
from data_pipelines.timing import Timing, read_recording_timings, read_timing
from data_pipelines.videos import Video, VideoDataset


def read_duration(video: Video) -> float:
    """Returns the seconds of a video or segment, including its last frame.

    Raises:
        VideoDecodeError: If it cannot be opened.
    """
    return read_timing(video).duration


def add_background(dataset: VideoDataset, label: str) -> VideoDataset:
    """Adds a segment with `label` for each unlabeled gap of each recording with labeled segments.

    A gap joins the split of the segments on either side of it. A gap between different splits, or
    one without a frame, gets no segment.
    """
    rows = [(split, video) for split, videos in dataset.splits.items() for video in videos]
    by_path = collections.defaultdict(list)
    for split, video in (*rows, *((leak.split, leak.video) for leak in dataset.leaks)):
        if video.segment or video.label is not None:
            by_path[video.path].append((split, video))
    labeled = [video for _, video in rows if video.segment and video.label is not None]
    splits = {split: {v.key: v for v in videos} for split, videos in dataset.splits.items()}
    for path, timing in read_recording_timings(labeled).items():
        for split, gap in _list_gaps(by_path[path], timing):
            splits.setdefault(split, {})[gap.key] = gap._replace(label=label)
    extended = VideoDataset.from_splits({split: list(v.values()) for split, v in splits.items()})
    # Another split may have a copy of the recording.
    extended = duplicates.remove_leaks(extended)
    return dataclasses.replace(
        dataset,
        train=extended.train,
        val=extended.val,
        test=extended.test,
        leaks=[*dataset.leaks, *extended.leaks],
    )


def _list_gaps(rows: Sequence[tuple[str, Video]], timing: Timing) -> Iterator[tuple[str, Video]]:
    """Yields the gaps between the `rows` of one recording, each with its split."""
    if len({split for split, _ in rows}) == 1:  # Otherwise, unlabeled rows keep splits apart.
        rows = [(split, video) for split, video in rows if video.label is not None]
    ranges = sorted(
        ((*(video.segment or (0.0, math.inf)), split, video) for split, video in rows),
        key=lambda row: row[:3],
    )
    time, (_, _, previous_split, previous) = 0.0, ranges[0]
    for start, end, split, video in [*ranges, (timing.duration, math.inf, "", previous)]:
        start = min(start, timing.duration)
        has_frames = time < start and get_frame_range(time, start, timing.frame_rate)
        if has_frames and split in ("", previous_split):
            yield previous_split, previous._replace(segment=(time, round(start, 9)))
        if end > time:
            time, previous_split, previous = end, split, video
