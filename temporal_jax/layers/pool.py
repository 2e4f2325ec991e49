"""The pooling that every video encoder uses."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from temporal_jax.layers.convolution import patches
from temporal_jax.layers.convolution.accelerator import GPU_PLATFORMS
from temporal_jax.layers.convolution.patches import Shape3D


def native_max_pool(x: jax.Array, size: Shape3D, strides: Shape3D) -> jax.Array:
    """Applies XLA's own pooling, whose gradient is slow on CPUs and GPUs."""
    return nn.max_pool(x, size, strides, [((k - 1) // 2, k // 2) for k in size])


def separable_max_pool(x: jax.Array, size: Shape3D, strides: Shape3D) -> jax.Array:
    """Pools one axis at a time."""
    # Width first, so that a tie goes to the first element in row-major order, as in XLA.
    for axis, k, stride in reversed(list(zip((1, 2, 3), size, strides, strict=True))):
        if (k, stride) != (1, 1):
            padded = patches.pad_axis(x, axis, (k - 1) // 2, k // 2, -jnp.inf)
            taps = patches.extract_taps(padded, axis, k, stride)
            # Without the barrier XLA fuses the three axes, and recomputes each for every window.
            x = lax.optimization_barrier(_take_maximum(k, taps))
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _take_maximum(count: int, taps: list[jax.Array]) -> jax.Array:
    """Returns the elementwise maximum of `taps`. Its gradient stores only an int8 argmax."""
    return functools.reduce(jnp.maximum, taps)


def _take_maximum_and_argmax(count: int, taps: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    maximum, argmax = _take_maximum(count, taps), jnp.full(taps[0].shape, count - 1, jnp.int8)
    for k in reversed(range(count - 1)):
        argmax = jnp.where(taps[k] == maximum, k, argmax)
    return lax.optimization_barrier((maximum, argmax))


_take_maximum.defvjp(
    _take_maximum_and_argmax,
    lambda count, argmax, dy: ([jnp.where(argmax == k, dy, 0) for k in range(count)],),
)


@functools.partial(jax.jit, static_argnames=("size", "strides"))  # Equal layers share one trace.
def max_pool3d(
    x: Float[Array, "*clips t h w c"], size: Shape3D, strides: Shape3D
) -> Float[Array, "*clips t2 h2 w2 c"]:
    """Takes the maximum over centered windows. An even `size` pads more at the end."""
    separable = functools.partial(separable_max_pool, size=size, strides=strides)
    y = lax.platform_dependent(
        x.reshape(-1, *x.shape[-4:]),
        **dict.fromkeys(["cpu", *GPU_PLATFORMS], separable),
        default=functools.partial(native_max_pool, size=size, strides=strides),
    )
    return y.reshape(*x.shape[:-4], *y.shape[1:])


def average_over_time(
    x: Float[Array, "*clips t h w c"], parts: int
) -> Float[Array, "*clips parts h w c"]:
    """Averages over `parts` equal time intervals. A frame on a boundary is weighted in both."""
    frame_count = x.shape[-4]
    weights = np.eye(frame_count).repeat(parts, 1).reshape(frame_count, parts, frame_count).mean(2)
    return jnp.moveaxis(jnp.moveaxis(x, -4, -1) @ weights.astype(x.dtype), -1, -4)
