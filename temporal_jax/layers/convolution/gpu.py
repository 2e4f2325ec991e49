"""A stem on GPUs: one 2D convolution, with time folded into the channels."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from temporal_jax.layers.convolution import accelerator, patches
from temporal_jax.layers.convolution.patches import Shape3D, count_outputs, fold_axis, pad_axis

# Frames are folded up to this many output channels. A 64-channel stem is slower with 64 or 256.
_TILE_CHANNELS = 128


def convolve(
    x: Float[Array, "clips t h w c"], kernel: Float[Array, "kt kh kw c o"], strides: Shape3D
) -> Float[Array, "clips t2 h2 w2 o"]:
    """Computes several consecutive output frames at each position of the 2D batch.

    Their input frames are concatenated along the channels, and each output frame has a copy of the
    kernel, shifted in time, in the output channels.
    """
    x, kernel, (stride, *strides_2d), padding = accelerator.fold_spatial_strides(x, kernel, strides)
    size, features = len(kernel), kernel.shape[-1]
    frame_count = choose_frame_count(x.shape[1], size, stride, features)
    step, last_shift = frame_count * stride, (frame_count - 1) * stride
    shifted = [pad_axis(kernel, 0, shift, last_shift - shift) for shift in range(0, step, stride)]
    kernel = fold_axis(jnp.concatenate(shifted, -1), 0, size + last_shift, -2)[0]
    x = pad_axis(x, 1, size // 2, size // 2)
    x = jnp.concatenate(patches.extract_taps(x, 1, size + last_shift, step), -1)
    y = accelerator.convolve_aligned(lax.collapse(x, 0, 2), kernel, strides_2d, padding[1:])
    y = y.reshape(*x.shape[:2], *y.shape[1:3], frame_count, features)
    return lax.collapse(jnp.moveaxis(y, -2, 2), 1, 3)


def choose_frame_count(length: int, size: int, stride: int, features: int) -> int:
    """Returns the output frames per position. Each extra one adds `stride` zero taps to all."""
    limit = min(_TILE_CHANNELS // features, count_outputs(size, stride))
    return patches.find_divisor(count_outputs(length, stride), limit)
