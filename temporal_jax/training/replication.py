"""Runs the train step under `jit` on one device, and under `pmap` on several."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from temporal_jax.methods.base import Batch
from temporal_jax.runtime import compilation, distributed
from temporal_jax.training.state import TrainState
from temporal_jax.training.train_step import StepMetrics, TrainStep

_AXIS = "devices"
STOP_KEY = "/stop"


class ReplicatedStep:
    """Runs the compiled step, and transfers values between the host and its devices.

    In a job of several devices, every array on them has a leading axis over the local ones.

    Attributes:
        steps_per_call: The updates in each call. Several amortize Python's overhead.
    """

    def __init__(
        self, train_step: TrainStep, devices: Sequence[jax.Device], steps_per_call: int = 1
    ) -> None:
        self.steps_per_call, self._device_count = steps_per_call, len(devices)
        self._microbatch_count = train_step.microbatch_count
        job_devices = list(devices)
        if distributed.is_multiprocess():  # In process order, as are their rows in a batch.
            job_devices = [d for i in range(jax.process_count()) for d in jax.local_devices(i)]
        self._is_mapped = len(job_devices) > 1
        self._sharding: jax.Device | NamedSharding = devices[0]
        if self._is_mapped:
            self._sharding = NamedSharding(Mesh(np.array(devices), _AXIS), PartitionSpec(_AXIS))
        self._train_step = self.replicate_tree(train_step)
        self._function = _create_function(tuple(job_devices))
        self._stop_flags = self.replicate_tree({False: np.int32(0), True: np.int32(1)})

    def replicate_tree[T](self, tree: T) -> T:
        return self.replicate_leaves(*jax.tree.flatten(tree))

    def replicate_leaves(self, leaves: list, structure: Any) -> Any:
        """Copies a flattened tree to every device. It replaces each of `leaves`, to free it."""
        for index in range(len(leaves)):
            # A copy on the host ensures that no two leaves share a buffer that the step donates.
            x = np.array(leaves[index])
            x = np.broadcast_to(x, (self._device_count, *x.shape)) if self._is_mapped else x
            leaves[index] = jax.device_put(x, self._sharding)
        return jax.tree.unflatten(structure, leaves)

    def compile_step(self, state_shapes: TrainState, batch_shapes: Batch) -> int:
        """On one device, compiles before a state exists, so that both need not fit in memory.

        Returns:
            The bytes of temporary memory that the step needs, or 0 if that is unknown.
        """
        if self._is_mapped:
            return 0
        batches = jax.tree.map(
            lambda x: x.update(shape=(self.steps_per_call, *x.shape)), batch_shapes
        )
        arguments = self._train_step, state_shapes, batches, self._stop_flags[False]
        self._function = self._function.lower(*arguments).compile()
        compilation.release_memory()
        return getattr(self._function.memory_analysis(), "temp_size_in_bytes", 0)

    def shard_batch(self, batch: Batch) -> Batch:
        """Transfers each device's rows of `steps_per_call` concatenated batches."""

        def split_rows(x: np.ndarray) -> np.ndarray:
            step_count, device_count = self.steps_per_call, self._device_count
            row_shape = x.shape[1:]
            x = x.reshape(step_count, self._microbatch_count, device_count, -1, *row_shape)
            x = np.moveaxis(x, 2, 0).reshape(device_count, step_count, -1, *row_shape)
            return x if self._is_mapped else x[0]

        return jax.device_put(jax.tree.map(split_rows, batch), self._sharding)

    def run_steps(
        self, state: TrainState, batches: Batch, should_stop: bool = False
    ) -> tuple[TrainState, StepMetrics]:
        """Dispatches `steps_per_call` updates without waiting for them. It donates `state`.

        The metrics have each update's scalars, and the last update's embeddings. The scalar
        `STOP_KEY` is set if `should_stop` was in any process.
        """
        return self._function(self._train_step, state, batches, self._stop_flags[should_stop])

    def copy_to_host[T](self, replicated: T) -> T:
        """Returns one replica, as NumPy arrays that share no memory with it."""
        if not self._is_mapped:
            return jax.tree.map(np.array, replicated)
        return jax.tree.map(lambda x: np.array(x.addressable_data(0))[0, ...], replicated)


@functools.cache
def _create_function(devices: tuple[jax.Device, ...]) -> Any:
    if len(devices) == 1:
        options = compilation.get_compiler_options(devices[0].platform)
        return jax.jit(_apply_updates, donate_argnums=1, compiler_options=options)
    apply_updates = functools.partial(_apply_updates, axis_name=_AXIS)
    return jax.pmap(apply_updates, _AXIS, devices=devices, donate_argnums=1)


def _apply_updates(
    train_step: TrainStep,
    state: TrainState,
    batches: Batch,
    should_stop: jax.Array,
    axis_name: str | None = None,
) -> tuple[TrainState, StepMetrics]:
    apply_update = functools.partial(train_step.apply_update, axis_name=axis_name)
    # Unrolling removes the loop around a single update.
    state, metrics = jax.lax.scan(apply_update, state, batches, unroll=len(batches.video) == 1)
    if axis_name is not None:
        should_stop = jax.lax.pmax(should_stop, axis_name)
    return state, StepMetrics(metrics.scalars | {STOP_KEY: should_stop}, metrics.embeddings[-1])
