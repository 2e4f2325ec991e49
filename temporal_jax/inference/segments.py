"""Embeds videos and segments, or sliding windows over them, in chunks of bounded size."""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped
from tqdm.auto import tqdm

from data_pipelines import loader, windows
from data_pipelines.decoding.segment import SegmentReader
from data_pipelines.errors import ArgumentError, VideoDecodeError
from data_pipelines.videos import Video
from data_pipelines.windows import ClipRequest, ReadTask, WindowRange
from temporal_jax.encoders import Variables
from temporal_jax.inference.feature_extraction import FeatureExtractor, create_progress_bar
from temporal_jax.runtime import distributed

_MAX_ROWS = 100_000_000
_ROWS_PER_CHUNK = 500
# Segments are sorted into sequential reads within a chunk, and are usually shorter than videos.
_SEGMENTS_PER_CHUNK = 10_000


class Windows(NamedTuple):
    """One row for each window.

    Attributes:
        paths: The path of its video.
        embeddings: Its float32 embedding.
        start, end: Its bounds, in seconds from the first frame of the file.
    """

    paths: Shaped[np.ndarray, " windows"]
    embeddings: Float[np.ndarray, "windows features"]
    start: Float[np.ndarray, " windows"]
    end: Float[np.ndarray, " windows"]


class EmbeddingChunk(NamedTuple):
    """Consecutive rows, and the unreadable videos by index. Those may have rows in other chunks.

    `start` and `end` are in the recording's time. Without windows or segments, they are 0.
    """

    video_indices: Int[np.ndarray, " rows"]
    start: Float[np.ndarray, " rows"]
    end: Float[np.ndarray, " rows"]
    embeddings: Float[np.ndarray, "rows features"]
    errors: dict[int, VideoDecodeError]


class EmbeddingJob:
    """Computes one row for each video or, given `window` seconds, for each window.

    Attributes:
        durations: With `window` or segments, the duration of each video, or 0 if it cannot be
            opened.
        chunk_sizes: The row count of each chunk, if all videos that open are readable.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        variables: Variables,
        videos: Sequence[Video],
        window: float | None = None,
        hop: float | None = None,
    ) -> None:
        windows.check_window(window, hop)
        self._extractor, self._variables, self._videos = extractor, variables, videos
        has_segments = any(video.segment for video in videos)
        results = _read_durations(videos) if window or has_segments else []
        self._open_errors = {i: r for i, r in enumerate(results) if isinstance(r, VideoDecodeError)}
        self.durations = [0.0 if isinstance(r, VideoDecodeError) else r for r in results]
        self._task_chunks: list[list[ReadTask]] = []
        if window:
            self._task_chunks = _group_tasks(self._plan_window_tasks(window, hop or window))
            self.chunk_sizes = [sum(map(_count_rows, chunk)) for chunk in self._task_chunks]
        else:
            size = _SEGMENTS_PER_CHUNK if has_segments else _ROWS_PER_CHUNK
            self.chunk_sizes = [len(chunk) for chunk in itertools.batched(videos, size)] or [0]

    def compute_chunks(
        self, first_chunk_index: int, title: str | None
    ) -> Generator[EmbeddingChunk, None, None]:
        """Yields the chunks from `first_chunk_index`. `title` enables a progress bar."""
        embed = self._embed_windows if self._task_chunks else self._embed_videos
        with create_progress_bar(title, sum(self.chunk_sizes[first_chunk_index:])) as bar:
            yield from embed(first_chunk_index, bar)

    def _plan_window_tasks(self, window: float, hop: float) -> list[ReadTask]:
        extractor, clip = self._extractor, self._extractor.reader.clip
        counts = [windows.count_windows(duration, window, hop) for duration in self.durations]
        if sum(counts) > _MAX_ROWS:
            raise ArgumentError(
                "hop",
                f"window={window} and hop={hop} give {sum(counts):,} rows for"
                f" {sum(self.durations) / 3600:,.1f} hours of video. Expected at most"
                f" {_MAX_ROWS:,}. Increase hop, or embed fewer videos in each call.",
            )
        clip_count = min(extractor.clip_count, math.ceil(window * clip.fps / clip.frames))
        ranges = (
            WindowRange(window, hop, duration, range(count))
            for duration, count in zip(self.durations, counts, strict=True)
        )
        requests = (
            ClipRequest(index, video, clip_count, window_range)
            for index, (video, window_range) in enumerate(zip(self._videos, ranges, strict=True))
            if index not in self._open_errors
        )
        return windows.plan_tasks(requests, extractor.batch_size)

    def _embed_videos(self, first_chunk_index: int, bar: tqdm) -> Iterator[EmbeddingChunk]:
        bounds = itertools.pairwise(itertools.accumulate(self.chunk_sizes, initial=0))
        for first, stop in itertools.islice(bounds, first_chunk_index, None):
            (values,), is_readable, errors = self._extractor.extract_rows(
                self._videos[first:stop], [self._variables], bar
            )
            indices = np.arange(first, stop)
            readable = indices[is_readable]
            start, end = np.reshape([self._get_bounds(index) for index in readable], (-1, 2)).T
            errors_by_index = dict(zip(indices[~is_readable].tolist(), errors, strict=True))
            yield EmbeddingChunk(readable, start, end, values, errors_by_index)

    def _embed_windows(self, first_chunk_index: int, bar: tqdm) -> Iterator[EmbeddingChunk]:
        extractor, chunks = self._extractor, self._task_chunks[first_chunk_index:]
        width = extractor.encoder.get_feature_count(extractor.reader.clip.shape)
        empty = np.zeros(0, int), np.zeros(0), np.zeros(0), np.zeros((0, width), np.float32)
        stream = extractor.extract_tasks(list(itertools.chain(*chunks)), [self._variables], bar)
        with contextlib.closing(stream):
            for chunk in chunks:
                parts, errors = [empty], dict(self._open_errors)
                for request, rows in itertools.islice(stream, sum(map(len, chunk))):
                    if isinstance(rows, VideoDecodeError):
                        errors.setdefault(request.video_index, rows)
                        continue
                    indices = np.full(request.row_count, request.video_index)
                    parts.append((indices, *self._get_window_bounds(request), rows[0]))
                indices, start, end, embeddings = map(np.concatenate, zip(*parts, strict=True))
                yield EmbeddingChunk(indices, start, end, embeddings, errors)

    def _get_bounds(self, index: int) -> tuple[float, float]:
        """Returns a video's start and end in its recording."""
        start, end = self._videos[index].segment or (0.0, math.inf)
        if end == math.inf:
            end = start + (self.durations[index] if self.durations else 0.0)
        return float(start), float(end)

    def _get_window_bounds(self, request: ClipRequest) -> tuple[np.ndarray, np.ndarray]:
        assert request.windows
        first, last = self._get_bounds(request.video_index)
        start, end = request.windows.compute_bounds()
        return first + start, np.minimum(first + end, last)


def _count_rows(task: ReadTask) -> int:
    return sum(request.row_count for request in task)


def _group_tasks(tasks: Sequence[ReadTask]) -> list[list[ReadTask]]:
    """Returns one or more chunks of consecutive tasks."""
    chunks: list[list[ReadTask]] = [[]]
    row_count = 0
    for task in tasks:
        if row_count >= _ROWS_PER_CHUNK:
            chunks.append([])
            row_count = 0
        chunks[-1].append(task)
        row_count += _count_rows(task)
    return chunks


def _read_durations(videos: Sequence[Video]) -> list[float | VideoDecodeError]:
    """Returns each video's duration, including its last frame. It opens each recording once."""
    groups = windows.group_by_recording(videos)

    def read_group(indices: Sequence[int]) -> list[float]:
        with videos[indices[0]].get_recording().open() as reader:
            segments = (videos[index].segment for index in indices)
            readers = (SegmentReader(reader, *s) if s else reader for s in segments)
            return [part.end_time for part in readers]

    local = list(loader.map_in_threads(distributed.get_local_shard(groups), read_group))
    results = itertools.chain(*distributed.all_gather_objects(local))
    durations = {
        index: result if isinstance(result, VideoDecodeError) else result[position]
        for indices, result in zip(groups, results, strict=True)
        for position, index in enumerate(indices)
    }
    return [durations[index] for index in range(len(videos))]
