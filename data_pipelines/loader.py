"""Grain pipelines: an infinite stream of training batches, and one pass over videos."""

import contextlib
import functools
import logging
import math
import os
import shutil
import signal
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import grain
import joblib
import numpy as np
from jaxtyping import Int, UInt8

from data_pipelines.clip_reader import ClipReader
from data_pipelines.duration_sampling import DurationSampler
from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.parallel import initialize_worker
from data_pipelines.videos import Video
from data_pipelines.views import count_clips

_MAX_READ_ATTEMPTS = 20
_PREFETCH_BATCH_COUNT = 2
_SHARED_MEMORY_DIRECTORY = "/dev/shm"
_log = logging.getLogger(__name__)


class Examples(NamedTuple):
    """A batch.

    Attributes:
        clips: The clips of all samplers.
        video: Each example's video index or, from `DurationSampler`, its moment ID.
        label: Its class index, or else the first sampler's label.
        unreadable: The errors of the videos that were replaced by others.
        extras: The `Draw.extras` of all samplers, with a leading batch axis.
    """

    clips: UInt8[np.ndarray, "b g t h w 3"]
    video: Int[np.ndarray, " b"]
    label: Int[np.ndarray, " b"]
    unreadable: list[VideoDecodeError]
    extras: dict[str, np.ndarray] = {}  # noqa: RUF012


class ShardSpec(NamedTuple):
    """One process's shard of the stream. The processes take `row_count` examples in turn."""

    process_index: int = 0
    process_count: int = 1
    row_count: int = 1

    def get_global_index[T: (int, np.ndarray)](self, local_index: T) -> T:
        """Returns the index in the whole stream of this process's example `local_index`."""
        block_index = local_index // self.row_count * self.process_count + self.process_index
        return block_index * self.row_count + local_index % self.row_count


UNSHARDED = ShardSpec()


def identity(batch: Examples) -> Any:
    return batch


def stream_batches(
    videos: Sequence[Video],
    reader: ClipReader,
    batch_size: int,
    seed: int,
    position: int = 0,
    worker_count: int = 0,
    shard: ShardSpec = UNSHARDED,
    classes: Sequence[str] = (),
    transform: Callable[[Examples], Any] = identity,
    duration_sampler: DurationSampler | None = None,
) -> Generator[Any, None, None]:
    """Yields batches indefinitely, reshuffled each epoch. Close the generator to stop it.

    Example `i` depends only on `seed` and `i`, for any number of processes and threads.

    Args:
        videos: The training videos.
        reader: Samples and decodes the clips.
        batch_size: The number of examples from `shard` in a batch.
        seed: Determines the order and all sampling.
        position: The number of examples already consumed, which is the pipeline's whole state.
        worker_count: The number of decoding processes. With 0, threads decode.
        shard: This process's shard.
        classes: If given, an example's label is the index of its video's class.
        transform: Applied to each batch in this process's prefetch thread.
        duration_sampler: That of `videos`. If given, an epoch has one example from each of its
            strata, rather than from each video.

    Raises:
        UserError: If 20 consecutive videos are unreadable.
    """
    count = len(duration_sampler or videos)
    class_indices = {name: i for i, name in enumerate(classes)}
    read_example = functools.partial(_read_example, videos, duration_sampler, reader, class_indices)
    stream = (
        grain.MapDataset.range(count)
        .repeat()
        # Grain's shuffle takes milliseconds for each element of a small data set.
        .map_with_index(lambda i, offset: get_epoch_order(count, seed, i // count)[offset])
        .random_map(read_example, seed=seed)
    )
    examples = (
        grain.MapDataset.range(1)
        .repeat()
        .map_with_index(lambda i, _: stream[position + shard.get_global_index(i)])
        .to_iter_dataset(_create_read_options(1 if worker_count else None))
    )
    if worker_count:
        example_bytes = count_clips(reader.samplers) * math.prod(reader.clip.shape)
        # A batch being assembled, the previous one until it is freed, and the workers' queues.
        required_bytes = (2 * batch_size + 4 * worker_count) * example_bytes
        examples = _prefetch_in_processes(examples, worker_count, required_bytes)
    yield from prefetch_batches(examples.batch(batch_size, batch_fn=_stack_examples), transform)


def prefetch_batches(
    batches: grain.IterDataset, transform: Callable[[Examples], Any]
) -> Generator[Any, None, None]:
    """Yields `transform(batch)` for each batch, computed ahead in a thread."""
    prefetched = grain.experimental.ThreadPrefetchIterDataset(
        batches.map(transform), prefetch_buffer_size=_PREFETCH_BATCH_COUNT
    )
    with contextlib.closing(prefetched.__iter__()) as iterator:
        yield from iterator


@functools.lru_cache(4)
def get_epoch_order(count: int, seed: int, epoch: int) -> Int[np.ndarray, " count"]:
    """Returns the permutation of `count` examples for `epoch`."""
    return np.random.default_rng([seed, epoch]).permutation(count)


def map_in_threads[Item, Result](
    items: Sequence[Item], read: Callable[[Item], Result]
) -> Generator[Result | VideoDecodeError, None, None]:
    """Yields `read(item)`, or the `VideoDecodeError` that it raised, for each item in order."""

    def try_read(index: int) -> Result | VideoDecodeError:
        try:
            return read(items[index])
        except VideoDecodeError as error:
            return error.with_traceback(None)

    if items:
        results = grain.MapDataset.range(len(items)).map(try_read)
        with contextlib.closing(results.to_iter_dataset(_create_read_options()).__iter__()) as rows:
            yield from rows


def _read_example(
    videos: Sequence[Video],
    duration_sampler: DurationSampler | None,
    reader: ClipReader,
    class_indices: Mapping[Any, int],
    index: int,
    rng: np.random.Generator,
) -> Examples:
    """Returns a batch of one. An unreadable video is replaced by another, drawn from `rng`."""
    errors = []
    for _ in range(_MAX_READ_ATTEMPTS):
        index, window, video_id = (
            duration_sampler.sample_moment(index, rng) if duration_sampler else (index, None, index)
        )
        try:
            clips, label, extras = reader.read_random_clips(videos[index], rng, window)
        except VideoDecodeError as error:
            errors.append(VideoDecodeError(error.path, error.reason))
            index = int(rng.integers(len(duration_sampler or videos)))
        else:
            label = class_indices[videos[index].label] if class_indices else label
            indices = np.array([video_id, label], np.int32)
            extras = {key: value[None] for key, value in extras.items()}
            return Examples(clips[None], indices[:1], indices[1:], errors, extras)
    return Examples(np.zeros(0, np.uint8), np.zeros(0, np.int32), np.zeros(0, np.int32), errors)


def _stack_examples(examples: Sequence[Examples]) -> Examples:
    shapes = [{key: value.shape[1:] for key, value in x.extras.items()} for x in examples]
    for example, actual in zip(examples, shapes, strict=True):
        if not len(example.video):
            raise UserError(
                f"{_MAX_READ_ATTEMPTS} videos in a row are unreadable. {example.unreadable[0]}"
            )
        if actual != shapes[0]:
            raise UserError(
                f"Draw.extras has the shapes {shapes[0]} in one example and {actual} in another."
                " Return the same keys and shapes from every draw."
            )
    clips, video, label, errors, extras = zip(*examples, strict=True)
    return Examples(
        np.concatenate(clips),
        np.concatenate(video),
        np.concatenate(label),
        [error for example_errors in errors for error in example_errors],
        {key: np.concatenate([arrays[key] for arrays in extras]) for key in shapes[0]},
    )


def _prefetch_in_processes(
    examples: grain.IterDataset, worker_count: int, required_bytes: int
) -> grain.IterDataset:
    """Uses pipes if shared memory is too small, because a write past its end raises SIGBUS."""
    parent_pid = os.getpid()

    def initialize_loader_worker(*_: int) -> None:
        initialize_worker(parent_pid)
        # Schedulers signal every process of a job, and training needs batches until it has saved.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    if os.path.isdir(_SHARED_MEMORY_DIRECTORY) and (
        (free_bytes := shutil.disk_usage(_SHARED_MEMORY_DIRECTORY).free) < required_bytes
    ):
        _log.warning(
            "data.workers=%d needs %.0f MB of shared memory, and %s has %.0f MB free. Using pipes,"
            " which are slower.",
            *(worker_count, required_bytes / 1e6, _SHARED_MEMORY_DIRECTORY, free_bytes / 1e6),
        )
        options = grain.experimental.DatasetOptions(min_shm_size=sys.maxsize)
        examples = grain.experimental.WithOptionsIterDataset(examples, options)
    return examples.mp_prefetch(
        grain.multiprocessing.MultiprocessingOptions(worker_count), initialize_loader_worker
    )


def get_thread_count() -> int:
    """Threads decode in parallel, because PyAV and OpenCV release the interpreter lock."""
    return min(16, joblib.cpu_count())


def _create_read_options(thread_count: int | None = None) -> grain.ReadOptions:
    thread_count = thread_count or get_thread_count()
    return grain.ReadOptions(num_threads=thread_count, prefetch_buffer_size=4 * thread_count)
