"""Statistics of a data set, and a list of its unreadable videos."""

import collections
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from data_pipelines.errors import VideoDecodeError
from data_pipelines.identity.copies import group_copies
from data_pipelines.parallel import map_videos
from data_pipelines.sampling import StoreResolution
from data_pipelines.videos import Video, VideoDataset, filter_labeled, has_segments, list_recordings


class _VideoInfo(NamedTuple):
    duration: float
    frame_rate: float
    frame_size: str
    truncated_seconds: float

    def measure_seconds(self, segment: tuple[float, float] | None = None) -> float:
        """Returns the duration of the video or of `segment`, including the last frame."""
        seconds = self.duration + 1 / self.frame_rate
        return min(segment[1], seconds) - segment[0] if segment else seconds


def inspect_dataset(dataset: VideoDataset, required_resolution: StoreResolution) -> dict[str, Any]:
    """Opens every file once, and decodes its first and last frames. Returns JSON values."""
    videos, recordings = dataset.videos, list_recordings(dataset.videos)
    results = map_videos(_inspect_video, recordings, "Inspecting")
    pairs = zip(recordings, results, strict=True)
    infos = {video.path: info for video, info in pairs if isinstance(info, _VideoInfo)}
    errors = [result for result in results if isinstance(result, VideoDecodeError)]
    extensions = [os.path.splitext(path)[1].lower() for path in dataset.skipped_files]
    readable = [video for video in videos if video.path in infos]
    seconds = {video.key: infos[video.path].measure_seconds(video.segment) for video in readable}
    durations = [
        seconds[v.key] - 1 / infos[v.path].frame_rate if v.segment else infos[v.path].duration
        for v in {video.key: video for video in readable}.values()
    ]
    result = {
        "videos": len(videos),
        "splits": {split: _count_classes(videos) for split, videos in dataset.splits.items()},
        "hours": _measure_union(readable, infos) / 3600,
        "seconds": _summarize_durations(list(seconds.values())),
        "rates": _count_values([f"{info.frame_rate:.4g}" for info in infos.values()]),
        "sizes": _count_values([info.frame_size for info in infos.values()]),
        "triple_seconds": required_resolution.min_frames / required_resolution.fps,
        "shorter_than_a_triple": sum(map(required_resolution.is_too_short, durations)),
        "unreadable": {error.path: error.reason for error in errors},
        "cut_short": {p: x.truncated_seconds for p, x in infos.items() if x.truncated_seconds},
        "missing": {split: list(dict.fromkeys(names)) for split, names in dataset.missing.items()},
        "leaks": {_format_key(leak.video): _format_key(leak.held_out) for leak in dataset.leaks},
        "copies": [
            group
            for videos in dataset.splits.values()
            for group in _list_copies(list_recordings(videos))
        ],
        "skipped_files": _count_values(extensions),
    }
    if not has_segments(videos):
        return result
    return result | {
        "segments": sum(video.segment is not None for video in videos),
        "recordings": len(recordings),
        "recording_seconds": sum(info.measure_seconds() for info in infos.values()),
        "labeled_seconds": _measure_union(filter_labeled(readable), infos),
    }


def _inspect_video(video: Video) -> _VideoInfo | VideoDecodeError:
    try:
        with video.open() as reader:
            height, width, _ = reader.read_frames(np.array([0, reader.duration]), None)[0].shape
            size = f"{width}x{height}"
            return _VideoInfo(reader.duration, reader.frame_rate, size, reader.truncated_seconds)
    except VideoDecodeError as error:
        return VideoDecodeError(error.path, error.reason)  # Its traceback would keep frames alive.


def _measure_union(videos: Sequence[Video], infos: Mapping[str, _VideoInfo]) -> float:
    """Returns the seconds that `videos` cover, counting overlaps once."""
    total, covered = 0.0, dict[str, float]()
    for video in sorted(videos, key=lambda video: video.segment or ()):
        start = video.segment[0] if video.segment else 0.0
        end = start + infos[video.path].measure_seconds(video.segment)
        earlier_end = covered.get(video.path, 0.0)
        total += max(0.0, end - max(start, earlier_end))
        covered[video.path] = max(end, earlier_end)
    return total


def _format_key(video: Video) -> str:
    return (
        "{} ({:.10g} to {:.10g} s)".format(video.path, *video.segment)
        if video.segment
        else video.path
    )


def _list_copies(videos: Sequence[Video]) -> list[list[str]]:
    groups = collections.defaultdict(list)
    for video, group in zip(videos, group_copies(videos), strict=True):
        groups[group].append(video.path)
    return [paths for paths in groups.values() if len(paths) > 1]


def _count_classes(videos: Sequence[Video]) -> dict[str, Any]:
    classes = collections.Counter(video.label for video in videos if video.label is not None)
    return {"videos": len(videos), "classes": dict(sorted(classes.items()))}


def _summarize_durations(values: Sequence[float]) -> dict[str, float]:
    names = ("shortest", "median", "longest")
    return (
        dict(zip(names, np.quantile(values, [0, 0.5, 1]).tolist(), strict=True)) if values else {}
    )


def _count_values(values: Sequence[str]) -> dict[str, int]:
    return dict(collections.Counter(values).most_common())
