"""Sliding windows written as slices, which XLA's CPU backend runs and differentiates quickly."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

Shape3D = tuple[int, int, int]
_FEW_CHANNELS = 8


def count_outputs(length: int, stride: int) -> int:
    """Returns the window count of an axis that is padded by the window size minus 1."""
    return (length - 1) // stride + 1


def find_divisor(total: int, limit: int) -> int:
    """Returns the largest divisor of `total` that is at most `limit`, or 1."""
    return max(n for n in range(1, max(1, min(total, limit)) + 1) if total % n == 0)


def pad_axis(x: jax.Array, axis: int, before: int, after: int, fill: float = 0.0) -> jax.Array:
    """Pads one axis. A negative amount crops."""
    padding = [(before, after, 0) if i == axis % x.ndim else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.asarray(fill, x.dtype), padding)


def fold_axis(x: jax.Array, axis: int, block_size: int, channel_axis: int = -1) -> jax.Array:
    """Moves each block of `block_size` elements of `axis` into the channels, in order."""
    channel_axis %= x.ndim
    x = x.reshape(*x.shape[:axis], -1, block_size, *x.shape[axis + 1 :])
    return lax.collapse(jnp.moveaxis(x, axis + 1, channel_axis), channel_axis, channel_axis + 2)


def extract_taps(x: jax.Array, axis: int, size: int, stride: int) -> list[jax.Array]:
    """Returns one array for each position in a window that slides along `axis`, without padding."""
    return _slice_taps(x, axis % x.ndim, size, stride, x.shape[axis])


def extract_patches(x: jax.Array, sizes: Sequence[int], strides: Sequence[int]) -> jax.Array:
    """Maps `[..., T, H, W, C]` to `[..., T', H', W', kt * kh * kw * C]`, without padding."""
    if x.shape[-1] < _FEW_CHANNELS and sizes[2] > 1:
        rows = _gather_patches(lax.collapse(x, 0, x.ndim - 4), sizes, strides)
        return rows.reshape(*x.shape[:-4], *rows.shape[1:])
    for axis, size, stride in reversed(list(zip((-4, -3, -2), sizes, strides, strict=True))):
        if (size, stride) != (1, 1):
            x = jnp.concatenate(extract_taps(x, axis, size, stride), -1)
    return x


def _gather_patches(x: jax.Array, sizes: Sequence[int], strides: Sequence[int]) -> jax.Array:
    """Copies each row of a patch contiguously, where slices would copy one pixel at a time."""
    *lengths, channels = x.shape[1:]
    starts = [jnp.arange(0, n - k + 1, s) for n, k, s in zip(lengths, sizes, strides, strict=True)]
    corners = jnp.meshgrid(jnp.arange(len(x)), *starts[:2], starts[2] * channels, indexing="ij")
    gathered = lax.gather(
        lax.collapse(x, 3),
        jnp.stack(corners, -1).reshape(-1, 4),
        lax.GatherDimensionNumbers((1, 2, 3, 4), (), (0, 1, 2, 3)),
        (1, *sizes[:2], sizes[2] * channels),
        mode="promise_in_bounds",
    )
    return gathered.reshape(*corners[0].shape, math.prod(gathered.shape[1:]))


def _overlap_add(parts: Sequence[jax.Array], axis: int, stride: int, length: int) -> jax.Array:
    """The transpose of `extract_taps`. Autodiff would use interior padding, which is slow."""
    extra = (len(parts) - 1) // stride
    shifted = [
        pad_axis(part, axis, k // stride, extra - k // stride) for k, part in enumerate(parts)
    ]
    phases = [
        functools.reduce(jnp.add, shifted[phase::stride] or [jnp.zeros_like(shifted[0])])
        for phase in range(stride)
    ]
    x = lax.collapse(jnp.stack(phases, axis + 1), axis, axis + 2)
    return pad_axis(x, axis, 0, length - x.shape[axis])


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3, 4))
def _slice_taps(x: jax.Array, axis: int, size: int, stride: int, length: int) -> list[jax.Array]:
    return [lax.slice_in_dim(x, k, length - size + k + 1, stride, axis) for k in range(size)]


_slice_taps.defvjp(
    lambda *arguments: (_slice_taps(*arguments), None),
    lambda axis, _size, stride, length, _, parts: (_overlap_add(parts, axis, stride, length),),
)
