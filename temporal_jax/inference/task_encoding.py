"""Encodes the clips of read tasks, while other threads decode, sharded over all processes."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float

from data_pipelines.clip_stream import Batch, ClipIndices, ClipStream
from data_pipelines.errors import VideoDecodeError
from data_pipelines.task_threads import TaskBatch, read_tasks
from data_pipelines.windows import ReadTask
from temporal_jax.encoders import Encoder, Variables
from temporal_jax.inference.batch_encoding import encode_stream
from temporal_jax.runtime import distributed
from temporal_jax.runtime.compilation import release_memory

# Each thread's heap retains what opening a file or encoding a batch has freed.
_MESSAGES_PER_RELEASE = 8
# Maps `[variable sets, clips, features]` to `[variable sets, columns]`, for each row on its own.
Reduction = Callable[[np.ndarray], np.ndarray]
# The rows of each request of a task, or the request's error.
TaskRows = list[Float[np.ndarray, "variable_sets rows columns"] | VideoDecodeError]


def encode_tasks(
    encoder: Encoder,
    variable_sets: Sequence[Variables],
    tasks: Sequence[ReadTask],
    stream: ClipStream,
    reduce: Reduction,
) -> Generator[TaskRows, None, None]:
    """Yields the rows of each task, in order, in every process. The processes alternate tasks."""
    local_tasks = tasks[jax.process_index() :: jax.process_count()]
    messages = read_tasks(local_tasks, stream)
    batch_owners = collections.deque[int]()  # The task of each batch that is being encoded.
    outputs: dict[int, list[np.ndarray]] = collections.defaultdict(list)
    results: dict[int, list[ClipIndices]] = {}

    def receive_batches() -> Iterator[Batch]:
        for index, message in enumerate(messages):
            if not index % _MESSAGES_PER_RELEASE:
                release_memory()
            if isinstance(message, TaskBatch):
                batch_owners.append(message.task_index)
                yield message.batch
            else:
                results[message.task_index] = message.results

    encoded = encode_stream(encoder, variable_sets, receive_batches())

    def finish_task(index: int) -> TaskRows:
        while index not in results or index in batch_owners:
            if (output := next(encoded, None)) is not None:
                by_crop = output.reshape(len(output), stream.crop_count, -1, output.shape[-1])
                outputs[batch_owners.popleft()].append(by_crop)
        features = np.concatenate(outputs.pop(index), 2) if index in outputs else np.zeros(0)
        return list(map(functools.partial(_reduce_rows, features, reduce), results.pop(index)))

    with contextlib.closing(messages), contextlib.closing(encoded):
        for index, group in enumerate(itertools.batched(tasks, jax.process_count())):
            rows = finish_task(index) if index < len(local_tasks) else []
            yield from distributed.all_gather_objects(rows)[: len(group)]


def _reduce_rows(
    features: Float[np.ndarray, "variable_sets crops clips features"],
    reduce: Reduction,
    indices: ClipIndices,
) -> np.ndarray | VideoDecodeError:
    if isinstance(indices, VideoDecodeError):
        return indices
    shape = len(features), -1, features.shape[-1]
    return np.stack([reduce(features[:, :, row].reshape(shape)) for row in indices], 1)
