"""Training batches from a data set in memory."""

from collections.abc import Callable, Generator
from typing import Any

import grain
import numpy as np
from jaxtyping import Bool

from data_pipelines import loader
from data_pipelines.loader import Examples
from data_pipelines.scenes.sequences import Scenes


def stream_batches(
    scenes: Scenes,
    usable: Bool[np.ndarray, " frames"],
    length: int,
    batch_size: int,
    seed: int,
    position: int = 0,
    shard: loader.ShardSpec = loader.UNSHARDED,
    transform: Callable[[Examples], Any] = loader.identity,
) -> Generator[Any, None, None]:
    """Yields batches of clips of `length` frames that start at a `usable` frame.

    Each epoch has every clip that lies within one sequence. The other arguments are those of
    `data_pipelines.loader.stream_batches`.
    """
    starts = np.arange(len(scenes.run) - length + 1)
    starts = starts[usable[starts] & (scenes.run[starts] == scenes.run[starts + length - 1])]

    def create_batch(batch_index: int, _: int) -> Examples:
        local_indices = batch_index * batch_size + np.arange(batch_size)
        indices = position + shard.get_global_index(local_indices)
        epochs = range(indices[0] // len(starts), indices[-1] // len(starts) + 1)
        order = np.concatenate([loader.get_epoch_order(len(starts), seed, e) for e in epochs])
        selected = starts[order[indices - epochs[0] * len(starts)]]
        clips = scenes.frames[selected[:, None] + np.arange(length)]
        sequence_indices = scenes.run[selected].astype(np.int32)
        labels = np.zeros_like(sequence_indices)
        return Examples(clips[:, None, ..., None], sequence_indices, labels, [], {})

    batches = grain.MapDataset.range(1).repeat().map_with_index(create_batch)
    synchronous = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    yield from loader.prefetch_batches(batches.to_iter_dataset(synchronous), transform)
