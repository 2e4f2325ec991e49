"""Converts between a data set of segments, and the recordings and rows that a store holds."""

import collections
import dataclasses
from collections.abc import Sequence

from data_pipelines.store.layout import SegmentRow
from data_pipelines.videos import Video, VideoDataset


def separate_recordings(dataset: VideoDataset) -> tuple[VideoDataset, list[SegmentRow]]:
    """Returns each recording once, in the first split that uses it, and a row for each video."""
    recordings: dict[str, list[Video]] = collections.defaultdict(list)
    origins: dict[str, tuple[str, str]] = {}
    rows = []
    for split, videos in dataset.splits.items():
        for video in videos:
            if video.path not in origins:
                origins[video.path] = split, video.name
                recordings[split].append(video.get_recording())
            rows.append(SegmentRow(split, *origins[video.path], video.label, video.segment))
    return dataclasses.replace(VideoDataset.from_splits(recordings), missing=dataset.missing), rows


def restore_segments(recordings: VideoDataset, rows: Sequence[SegmentRow]) -> VideoDataset:
    """Reverses `separate_recordings`."""
    by_name = {(split, v.name): v for split, videos in recordings.splits.items() for v in videos}
    splits = collections.defaultdict(list)
    for row in rows:
        recording = by_name[row.recording_split, row.recording_name]
        splits[row.split].append(recording._replace(label=row.label, segment=row.segment))
    return VideoDataset.from_splits(splits)


def measure_shortest_segments(videos: Sequence[Video]) -> dict[str, float]:
    """Returns the seconds of the shortest segment of each recording, by path."""
    shortest: dict[str, float] = {}
    for video in videos:
        if video.segment:
            seconds = video.segment[1] - video.segment[0]
            shortest[video.path] = min(seconds, shortest.get(video.path, seconds))
    return shortest
