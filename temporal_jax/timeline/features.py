"""Cached features of whole videos, and of a dense grid of windows over recordings."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from data_pipelines import loader
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import VideoDecodeError
from data_pipelines.sampling import ClipConfig
from data_pipelines.segments import read_duration
from data_pipelines.videos import Video
from data_pipelines.windows import count_windows
from temporal_jax.inference.cached_encoding import collect_rows, read_through_cache, split_rows
from temporal_jax.inference.feature_extraction import FeatureExtractor, Features
from temporal_jax.inference.segments import EmbeddingJob
from temporal_jax.storage.model_state import ModelState

_WINDOWS_PER_BLOCK = 500
_HOPS_PER_WINDOW = 4
# A window may be this many times as long as a typical segment.
_MAX_WINDOW_TO_SEGMENT_RATIO = 2**0.5
_MAX_FRAME_RATE = 60


class WindowRows(NamedTuple):
    """The windows whose centers lie in a video or segment, and at least one.

    Attributes:
        centers: In the recording's time.
        values: A row for each.
        bounds: The start and end of the video or segment.
    """

    centers: Float[np.ndarray, " windows"]
    values: Float[np.ndarray, "windows columns"]
    bounds: tuple[float, float]


@dataclasses.dataclass(frozen=True)
class WindowGrid:
    """Windows of one clip each, which start every `hop` seconds."""

    clip: ClipConfig

    @staticmethod
    def from_segments(clip: ClipConfig, segment_seconds: float) -> "WindowGrid":
        """Doubles `clip.fps` until a clip is about as short as a segment, if that is known.

        Powers of two keep the grid, and so the cached features, when a few labels change.
        """
        limit = _MAX_WINDOW_TO_SEGMENT_RATIO * (segment_seconds or math.inf)
        while clip.frames / clip.fps > limit and 2 * clip.fps <= _MAX_FRAME_RATE:
            clip = dataclasses.replace(clip, fps=2 * clip.fps)
        return WindowGrid(clip)

    @property
    def window(self) -> float:
        return self.clip.frames / self.clip.fps

    @property
    def hop(self) -> float:
        return self.window / min(_HOPS_PER_WINDOW, self.clip.frames)

    def select_windows(self, bounds: tuple[float, float], duration: float) -> range:
        """Returns the windows of a recording whose centers are in `bounds`, or else the nearest."""
        count = count_windows(duration, self.window, self.hop)
        first, stop = ((seconds - self.window / 2) / self.hop for seconds in bounds)
        selected = range(max(0, math.ceil(first)), min(count, math.ceil(stop)))
        nearest = min(max(0, round((first + stop) / 2)), count - 1)
        return selected or range(nearest, nearest + 1)


def read_video_features(model: ModelState, videos: Sequence[Video], title: str | None) -> Features:
    """Returns the embedding of each of `videos`, as `Model.embed` computes it."""
    extractor = FeatureExtractor.from_config(model.config)

    def compute_rows(missing: Sequence[Video]) -> Iterator[np.ndarray | VideoDecodeError]:
        return split_rows(extractor.extract_videos(missing, model.variables, title=title))

    results = read_through_cache(model, extractor, videos, compute_rows, lambda row: row)
    return collect_rows(results, model.config.encoder.get_feature_count(model.config.clip.shape))


def read_window_rows(
    model: ModelState,
    grid: WindowGrid,
    videos: Sequence[Video],
    transform: Callable[[np.ndarray], np.ndarray],
    title: str | None,
) -> list[WindowRows | VideoDecodeError]:
    """Returns `transform` of the features of each video's or segment's windows.

    It encodes and caches blocks of a recording's grid, so other segments of it reuse them.
    """
    recordings = {video.path: video.get_recording() for video in videos}
    durations = dict(
        zip(
            recordings, loader.map_in_threads(list(recordings.values()), read_duration), strict=True
        )
    )
    selections, blocks = [], {}
    for video in videos:
        if isinstance(duration := durations[video.path], VideoDecodeError):
            selections.append((range(0), (0.0, 0.0)))
            continue
        bounds = video.segment or (0.0, duration)
        selections.append((windows := grid.select_windows(bounds, duration), bounds))
        for block_index in _list_blocks(windows):
            start = block_index * _WINDOWS_PER_BLOCK * grid.hop
            end = min(duration, start + _WINDOWS_PER_BLOCK * grid.hop + grid.window)
            blocks[video.path, block_index] = recordings[video.path]._replace(segment=(start, end))
    block_rows = dict(
        zip(blocks, _read_blocks(model, grid, list(blocks.values()), transform, title), strict=True)
    )

    def select_rows(video: Video, windows: range, bounds: tuple[float, float]) -> Any:
        parts = [block_rows[video.path, index] for index in _list_blocks(windows)]
        for candidate in (durations[video.path], *parts):
            if isinstance(candidate, VideoDecodeError):
                return candidate
        # Rounding to whole frames can remove a recording's last window. Its predecessor is reused.
        indices = np.array(windows)
        values = [
            part.take(
                indices[indices // _WINDOWS_PER_BLOCK == index] % _WINDOWS_PER_BLOCK, 0, mode="clip"
            )
            for index, part in zip(_list_blocks(windows), parts, strict=True)
        ]
        return WindowRows(indices * grid.hop + grid.window / 2, np.concatenate(values), bounds)

    return [
        select_rows(video, *selection) for video, selection in zip(videos, selections, strict=True)
    ]


def _list_blocks(windows: range) -> range:
    if not windows:
        return windows
    return range(windows[0] // _WINDOWS_PER_BLOCK, windows[-1] // _WINDOWS_PER_BLOCK + 1)


def _read_blocks(
    model: ModelState,
    grid: WindowGrid,
    blocks: Sequence[Video],
    transform: Callable[[np.ndarray], np.ndarray],
    title: str | None,
) -> list[Any]:
    extractor = FeatureExtractor(model.config.encoder, ClipReader(grid.clip))

    def compute_blocks(missing: Sequence[Video]) -> Iterator[np.ndarray | VideoDecodeError]:
        # A slightly shorter window is never rounded up to two clips.
        job = EmbeddingJob(extractor, model.variables, missing, grid.window * (1 - 1e-9), grid.hop)
        parts: dict[int, list[np.ndarray]] = collections.defaultdict(list)
        errors: dict[int, VideoDecodeError] = {}
        next_index = 0
        for chunk in itertools.chain(job.compute_chunks(0, title), [None]):
            stop_index = len(missing)
            if chunk is not None:
                errors |= chunk.errors
                for index in np.unique(chunk.video_indices).tolist():
                    parts[index].append(chunk.embeddings[chunk.video_indices == index])
                stop_index = chunk.video_indices.max(initial=next_index)
            for index in range(next_index, stop_index):  # These have no rows in later chunks.
                rows = parts.pop(index, [])
                yield errors.get(index) or np.concatenate(rows)[:_WINDOWS_PER_BLOCK]
            next_index = stop_index

    return read_through_cache(model, extractor, blocks, compute_blocks, transform, grid.hop)
