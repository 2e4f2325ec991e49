"""Rejects configs that the devices cannot run, before any work starts."""

import contextlib
import os
from pathlib import Path

import jax

from data_pipelines.errors import ArgumentError
from temporal_jax.config.schema import Config, TrainConfig
from temporal_jax.config.serialization import flatten_config
from temporal_jax.methods.base import Batch, PyTree
from temporal_jax.training.state import TrainState

_SIZE_KEYS = ("train.batch_size", "train.accumulate", "clip.frames", "clip.size", "encoder.width")


def check_batch_size(train: TrainConfig, device_count: int) -> None:
    """Raises unless each microbatch has two examples, and divides among `device_count` devices."""
    batch_size, divisor = train.batch_size, device_count * train.accumulate
    if batch_size % divisor:
        microbatches = f" x train.accumulate={train.accumulate}" if train.accumulate > 1 else ""
        raise ArgumentError(
            "train.batch_size",
            f"train.batch_size={batch_size} cannot be divided among {device_count}"
            f" devices{microbatches}. Use a multiple of {divisor}, such as"
            f" {batch_size + -batch_size % divisor}.",
        )
    if batch_size < 2 * train.accumulate:
        raise ArgumentError(
            "train.accumulate",
            f"train.batch_size={batch_size} with train.accumulate={train.accumulate} gives a"
            f" microbatch size of 1; the minimum is 2. Set train.accumulate to at most"
            f" {batch_size // 2}.",
        )


def check_memory(config: Config, state: TrainState, batch: Batch, temporary_bytes: int = 0) -> None:
    """Raises if a lower bound on one device's memory use exceeds its capacity.

    Args:
        config: For the message.
        state, batch: The abstract inputs of one device's step.
        temporary_bytes: What the compiled step needs besides, if that is known yet.
    """
    # A step holds at least the gradients, and one microbatch in half precision.
    minimum = count_bytes(state.weights.params) + 2 * batch.clips.size // config.train.accumulate
    # The next batch is on the device too.
    required = count_bytes(state) + 2 * count_bytes(batch) + max(minimum, temporary_bytes)
    if required > (capacity := get_device_capacity()):
        raise ArgumentError(
            "train.batch_size",
            f"A step needs at least {required / 1e9:,.1f} GB on each device, which has"
            f" {capacity / 1e9:,.1f} GB. {describe_memory_remedy(config)}",
        )


def describe_memory_remedy(config: Config) -> str:
    values = flatten_config(config)
    sizes = ", ".join(f"{key}={values[key]}" for key in _SIZE_KEYS if key in values)
    return f"It has {sizes}. Use a smaller batch, clip or network, or more microbatches."


def get_device_capacity() -> float:
    """Returns the bytes of one device. CPU devices share the memory of the host or container."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("bytes_limit", float("inf"))
    capacity = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):  # The file is absent, or contains "max".
        capacity = min(capacity, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return capacity / jax.local_device_count()


def count_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
