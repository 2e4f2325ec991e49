"""Decodes videos and encodes their clips, sharded over all processes."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float
from tqdm.auto import tqdm

from data_pipelines import loader, windows
from data_pipelines.clip_reader import ClipReader
from data_pipelines.clip_stream import ClipStream
from data_pipelines.errors import VideoDecodeError
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from data_pipelines.windows import ClipRequest, ReadTask
from temporal_jax.config.schema import Config
from temporal_jax.encoders import Encoder, Variables
from temporal_jax.inference.batch_encoding import encode_stream, fit_batch_statistics
from temporal_jax.inference.task_encoding import Reduction, encode_tasks
from temporal_jax.runtime import distributed

_DENSE_CLIP_COUNT = 10
# Small clips need large batches, because each batch reads all the weights.
_BATCH_VALUES, _MAX_BATCH_SIZE = 1 << 22, 40
_STATISTICS_VIDEO_COUNT = 256
_STATISTICS_BATCH_VALUES = 1 << 23
_log = logging.getLogger(__name__)
# A video's index, and its `[variable sets, columns]` or its error.
_IndexedRow = tuple[int, np.ndarray | VideoDecodeError]


class Features(NamedTuple):
    """One row for each readable item, for each set of variables.

    Attributes:
        values: The rows.
        is_readable: Which of the requested items have a row.
        errors: The error of each other item, in order.
    """

    values: Float[np.ndarray, "variable_sets rows columns"]
    is_readable: Bool[np.ndarray, " items"]
    errors: list[VideoDecodeError]


def count_clips(clip: ClipConfig) -> int:
    """Returns the number of clips that a video's embedding averages."""
    return 1 if clip.sampling == "sparse" else _DENSE_CLIP_COUNT


def average_clips(features: np.ndarray) -> np.ndarray:
    return features.mean(1)


@dataclasses.dataclass(frozen=True)
class FeatureExtractor:
    """Encodes `clip_count` clips in each of `crop_count` crops. It compiles once for all videos."""

    encoder: Encoder
    reader: ClipReader
    clip_count: int = _DENSE_CLIP_COUNT
    crop_count: int = 1

    @staticmethod
    def from_config(config: Config) -> "FeatureExtractor":
        return FeatureExtractor(config.encoder, ClipReader(config.clip), count_clips(config.clip))

    @property
    def batch_size(self) -> int:
        """The number of clips that `extract_tasks` encodes at once on each device."""
        clip_count = _BATCH_VALUES // math.prod(self.reader.clip.shape)
        return min(max(clip_count, count_clips(self.reader.clip)), _MAX_BATCH_SIZE)

    def extract_videos(
        self,
        videos: Sequence[Video],
        *variable_sets: Variables,
        title: str | None = None,
        reduce: Reduction = average_clips,
    ) -> Features:
        """Encodes evenly spaced clips of each video. `title` enables a progress bar."""
        with create_progress_bar(title, len(videos)) as bar:
            return self.extract_rows(videos, variable_sets, bar, reduce)

    def extract_rows(
        self,
        videos: Sequence[Video],
        variable_sets: Sequence[Variables],
        bar: tqdm,
        reduce: Reduction = average_clips,
    ) -> Features:
        """Decodes each video once, and encodes it with all `variable_sets`."""
        # One clip of one video would be too small a batch.
        shares_batches = self.reader.clip.sampling == "sparse" or any(v.segment for v in videos)
        encode = self._encode_segments if shares_batches else self._encode_videos
        clip_count = self.crop_count * self.clip_count
        width = self.encoder.get_feature_count(self.reader.clip.shape)
        column_count = reduce(np.zeros((len(variable_sets), clip_count, width))).shape[1]
        values = np.empty((len(variable_sets), len(videos), column_count), np.float32)
        errors: dict[int, VideoDecodeError] = {}
        for index, row in encode(videos, variable_sets, bar, reduce):
            if isinstance(row, VideoDecodeError):
                errors[index] = row
            else:
                values[:, index] = row
        is_readable = ~np.isin(np.arange(len(videos)), list(errors))
        readable = values[:, is_readable] if errors else values
        return Features(readable, is_readable, [errors[index] for index in sorted(errors)])

    def extract_tasks(
        self,
        tasks: Sequence[ReadTask],
        variable_sets: Sequence[Variables],
        bar: tqdm,
        reduce: Reduction = average_clips,
    ) -> Generator[tuple[ClipRequest, np.ndarray | VideoDecodeError], None, None]:
        """Yields each request, in order, with its `[variable sets, rows, columns]` or its error."""
        clips = ClipStream(self.reader, self.crop_count, self.batch_size, loader.get_thread_count())
        stream = encode_tasks(self.encoder, variable_sets, tasks, clips, reduce)
        with contextlib.closing(stream):
            for task, results in zip(tasks, stream, strict=True):
                bar.update(sum(request.row_count for request in task))
                yield from zip(task, results, strict=True)

    def _encode_segments(
        self,
        videos: Sequence[Video],
        variable_sets: Sequence[Variables],
        bar: tqdm,
        reduce: Reduction,
    ) -> Iterator[_IndexedRow]:
        """Reads the segments of each recording together, and encodes each distinct clip once."""
        indices = itertools.chain(*windows.group_by_recording(videos))
        requests = (ClipRequest(index, videos[index], self.clip_count) for index in indices)
        tasks = windows.plan_tasks(requests, self.batch_size)
        for request, rows in self.extract_tasks(tasks, variable_sets, bar, reduce):
            yield request.video_index, rows if isinstance(rows, VideoDecodeError) else rows[:, 0]

    def _encode_videos(
        self,
        videos: Sequence[Video],
        variable_sets: Sequence[Variables],
        bar: tqdm,
        reduce: Reduction,
    ) -> Iterator[_IndexedRow]:
        """Reads each video as one batch, through the reader's cache."""
        shape = self.crop_count, self.clip_count, *self.reader.clip.shape

        def read_clips(video: Video) -> np.ndarray:
            clips = self.reader.read_uniform_clips(video, self.clip_count, self.crop_count)
            return clips.reshape(shape)

        local_indices, rows = distributed.get_local_shard(range(len(videos))), []
        stream = loader.map_in_threads(distributed.get_local_shard(videos), read_clips)
        with contextlib.closing(stream):
            outputs = encode_stream(self.encoder, variable_sets, stream)
            for index, output in zip(local_indices, outputs, strict=True):
                bar.update(jax.process_count())
                row = index, output if isinstance(output, VideoDecodeError) else reduce(output)
                if distributed.is_multiprocess():
                    rows.append(row)
                else:
                    yield row
        yield from itertools.chain(*distributed.all_gather_objects(rows))

    def fit_statistics(self, variables: Variables, videos: Sequence[Video]) -> Variables:
        """Returns `variables` with running statistics computed on a sample of `videos`."""
        indices = np.random.default_rng(0).permutation(len(videos))[:_STATISTICS_VIDEO_COUNT]
        batch_size = max(8, _STATISTICS_BATCH_VALUES // math.prod(self.reader.clip.shape))
        read_clip = functools.partial(self.reader.read_uniform_clips, count=1)
        stream = loader.map_in_threads([videos[index] for index in indices.tolist()], read_clip)
        readable = (clips for clips in stream if not isinstance(clips, VideoDecodeError))
        batches = (
            np.stack(batch)
            for index, batch in enumerate(itertools.batched(readable, batch_size))
            if len(batch) == batch_size or not index  # A smaller last batch would recompile.
        )
        return fit_batch_statistics(self.encoder, variables, batches)


def create_progress_bar(title: str | None, total: int) -> tqdm:
    disable = None if title and distributed.is_primary_process() else True  # None needs a terminal.
    return tqdm(desc=title, total=total, leave=False, disable=disable)


def log_skipped_videos(errors: Iterable[VideoDecodeError]) -> None:
    for error in errors:
        _log.warning("Skipping %r: %s.", error.path, error.reason)
