"""Runs an encoder over a stream of arrays, on all local devices."""

import collections
import functools
import itertools
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Float, Shaped, UInt8

from temporal_jax.encoders import Encoder, Variables
from temporal_jax.runtime.compilation import jit_with_options

# A single call leaves CPU cores idle in its serial parts, and an accelerator during transfers.
_CONCURRENT_CALLS = 2
_AXIS = "items"
_FRAME_BATCH_SIZE = 256


def encode_stream(
    encoder: Encoder, variable_sets: Sequence[Variables], items: Iterable[Any]
) -> Generator[Any, None, None]:
    """Yields `[variable sets, crops * clips, features]` for each array, in order.

    Args:
        encoder: The network.
        variable_sets: Each item is encoded with each of them.
        items: Arrays of one shape, `[crops, clips, time, height, width, channels]`, of which each
            device takes one. An exception among them is yielded unchanged.
    """
    mesh = Mesh(np.array(jax.local_devices()), _AXIS)
    variable_sets = jax.device_put(variable_sets, NamedSharding(mesh, PartitionSpec()))

    def encode_group(group: Sequence[Any]) -> Sequence[Any]:
        arrays = [item for item in group if not isinstance(item, Exception)]
        if not arrays:
            return group
        # Idle devices repeat an item, whose result is discarded.
        stacked = np.stack(arrays + arrays[:1] * (mesh.size - len(arrays)))
        batch = jax.device_put(stacked, NamedSharding(mesh, PartitionSpec(_AXIS)))
        outputs = [_encode_sharded(encoder, mesh, variables, batch) for variables in variable_sets]
        rows = iter(np.stack(outputs, 1))
        return [item if isinstance(item, Exception) else next(rows) for item in group]

    groups, futures = itertools.batched(items, mesh.size), collections.deque[Future]()
    yield from encode_group(next(groups, ()))  # Concurrent first calls would each compile.
    with ThreadPoolExecutor(_CONCURRENT_CALLS) as threads:
        for group in groups:
            futures.append(threads.submit(encode_group, group))
            if len(futures) > _CONCURRENT_CALLS:
                yield from futures.popleft().result()
        for future in futures:
            yield from future.result()


def encode_frames(
    encoder: Encoder, variables: Variables, frames: UInt8[np.ndarray, "f h w *c"]
) -> Float[np.ndarray, "f features"]:
    """Encodes each grayscale or RGB frame as a clip of length 1."""
    clips = frames.reshape(len(frames), 1, *frames.shape[1:3], -1)
    batches = (
        clips.take(np.arange(start, start + _FRAME_BATCH_SIZE), 0, mode="clip")[None]
        for start in range(0, len(clips), _FRAME_BATCH_SIZE)
    )
    outputs = [output[0] for output in encode_stream(encoder, [variables], batches)]
    return np.concatenate(outputs)[: len(frames)]


def fit_batch_statistics(
    encoder: Encoder, variables: Variables, batches: Iterable[Shaped[np.ndarray, "b 1 t h w c"]]
) -> Variables:
    """Returns `variables` with any running statistics replaced by their mean over `batches`."""
    if not variables["batch_stats"]:
        return variables
    statistics = [_compute_batch_statistics(encoder, variables, batch) for batch in batches]
    if not statistics:
        return variables
    return {**variables, "batch_stats": jax.tree.map(lambda *x: np.mean(x, 0), *statistics)}


@functools.partial(jit_with_options, static_argnums=(0, 1))
def _encode_sharded(
    encoder: Encoder, mesh: Mesh, variables: Variables, items: jax.Array
) -> jax.Array:
    def encode_shard(variables: Variables, shard: jax.Array) -> jax.Array:
        features = jax.lax.map(lambda clips: encoder.apply(variables, clips).pooled, shard[0])
        return features.reshape(1, -1, features.shape[-1])

    sharded = PartitionSpec(_AXIS)
    return jax.shard_map(
        encode_shard,
        mesh=mesh,
        in_specs=(PartitionSpec(), sharded),
        out_specs=sharded,
        check_vma=False,
    )(variables, items)


@functools.partial(jit_with_options, static_argnums=0)
def _compute_batch_statistics(
    encoder: Encoder, variables: Variables, clips: jax.Array
) -> Variables:
    def update_statistics(old: Variables) -> Variables:
        keys = jax.random.split(jax.random.key(0), len(clips))
        return encoder.apply_training({**variables, "batch_stats": old}, clips, keys)[1]

    # Any layer's update is `momentum * old + (1 - momentum) * batch`, so its derivative with
    # respect to `old` is that layer's momentum.
    zeros, ones = (
        jax.tree.map(f, variables["batch_stats"]) for f in (jnp.zeros_like, jnp.ones_like)
    )
    updated, momenta = jax.jvp(update_statistics, (zeros,), (ones,))
    return jax.tree.map(
        lambda old, new, momentum: jnp.where(momentum < 1, new / (1 - momentum), old),
        variables["batch_stats"],
        updated,
        momenta,
    )
