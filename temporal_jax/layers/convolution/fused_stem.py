"""A convolution, its normalization and a pool fused, so that the largest array is written once."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from temporal_jax.layers.convolution.conv import Conv, conv3d
from temporal_jax.layers.convolution.patches import Shape3D, find_divisor
from temporal_jax.layers.norm import TemporalGroupNorm, compute_moments
from temporal_jax.layers.pool import max_pool3d

_CHUNK_FLOATS = 1 << 19


def apply_pooled_stem(
    x: Float[Array, "... t h w c"],
    conv: Conv,
    norm: TemporalGroupNorm,
    size: Shape3D,
    strides: Shape3D,
) -> Float[Array, "... t2 h2 w2 o"]:
    """Returns `max_pool3d(norm(conv(x)), size, strides)`.

    Normalization is monotonic in each channel. So the pool can come first, if it takes the minimum
    in channels whose scale is negative.
    """
    kernel = conv.get_kernel(x)

    def compute_inputs(scale: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        sign = jnp.where(scale < 0, -1.0, 1.0).astype(x.dtype)
        train = norm.uses_batch_statistics
        results = _convolve_and_pool(x, kernel * sign, conv.strides, size, strides, train)
        pooled, *moments = (part.reshape(*x.shape[:-4], *part.shape[1:]) for part in results)
        return pooled * sign, moments[0] * jnp.stack([sign, sign**2]) if moments else None

    return norm.apply_norm(conv.features, compute_inputs)


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _convolve_and_pool(
    x: Array, kernel: Array, conv_strides: Shape3D, size: Shape3D, strides: Shape3D, train: bool
) -> list[jax.Array]:
    """Returns each clip's pooled convolution and, with `train`, its moments before the pool."""

    def apply_layers(clips: jax.Array, kernel: jax.Array) -> list[jax.Array]:
        y = conv3d(clips.reshape(-1, *clips.shape[-4:]), kernel, conv_strides)
        return [max_pool3d(y, size, strides), *([compute_moments(y, 1)] if train else [])]

    def apply_in_chunks(x: jax.Array, kernel: jax.Array) -> list[jax.Array]:
        floats_per_clip = math.prod(x.shape[-4:-1]) * kernel.shape[-1] // math.prod(conv_strides)
        shape, count = x.shape[:-4], math.prod(x.shape[:-4])
        chunk_size = find_divisor(count, _CHUNK_FLOATS // max(1, floats_per_clip))
        chunks = jnp.arange(count).reshape(-1, chunk_size)
        if len(chunks) <= 1:
            return apply_layers(x, kernel)
        # XLA would fuse a reshape of `x` with its augmentation, and run that ten times slower.
        parts = lax.map(lambda i: apply_layers(x[jnp.unravel_index(i, shape)], kernel), chunks)
        return [lax.collapse(part, 0, 2) for part in parts]

    if jax.export.is_symbolic_dim(x.shape[0]):
        return apply_layers(x, kernel)
    return lax.platform_dependent(x, kernel, cpu=apply_in_chunks, default=apply_layers)
