"""3D convolution with its channel counts aligned for the matrix units of GPUs and TPUs."""

from collections.abc import Sequence

import jax
from jax import lax

from temporal_jax.layers.convolution.patches import Shape3D, count_outputs, fold_axis, pad_axis

# Tensor cores need multiples of 8 channels. XLA pads them for float16, but not for bfloat16.
_ALIGNMENT = 8
GPU_PLATFORMS = ("cuda", "rocm")
LAYOUT = "NDHWC", "DHWIO", "NDHWC"
_LAYOUT_2D = "NHWC", "HWIO", "NHWC"

Padding = list[tuple[int, int]]


def needs_alignment(kernel_shape: tuple[int, ...]) -> bool:
    """Whether either channel count of `kernel_shape` is not a multiple of `_ALIGNMENT`."""
    return any(channels % _ALIGNMENT for channels in kernel_shape[3:])


def convolve(x: jax.Array, kernel: jax.Array, strides: Shape3D) -> jax.Array:
    """Convolves `[clips, T, H, W, C]` with a `[kt, kh, kw, C, O]` kernel."""
    return convolve_aligned(*fold_spatial_strides(x, kernel, strides))


def has_few_channels(channel_count: int) -> bool:
    """Whether `channel_count` input channels are too few for a matrix unit, as in a stem."""
    return channel_count < _ALIGNMENT


def fold_spatial_strides(
    x: jax.Array, kernel: jax.Array, strides: Shape3D
) -> tuple[jax.Array, jax.Array, list[int], Padding]:
    """Returns the input, kernel, strides and padding of an equivalent 3D convolution.

    An input with few channels gets space-to-depth along each strided spatial axis.
    """
    new_strides = list(strides)
    padding = [(size // 2, size // 2) for size in kernel.shape[:3]]
    if has_few_channels(x.shape[-1]):
        for axis in (2, 1):
            if 1 < new_strides[axis] < kernel.shape[axis]:
                x, kernel = _space_to_depth(x, kernel, axis, new_strides[axis])
                new_strides[axis], padding[axis] = 1, (0, 0)
    return x, kernel, new_strides, padding


def convolve_aligned(
    x: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Padding
) -> jax.Array:
    """Applies XLA's 2D or 3D convolution, with both channel counts padded to `_ALIGNMENT`."""
    features = kernel.shape[-1]
    layout = LAYOUT if x.ndim == 5 else _LAYOUT_2D
    x, kernel = _align_axis(x, -1), _align_axis(_align_axis(kernel, -1), -2)
    y = lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout)
    return y[..., :features]


def _space_to_depth(
    x: jax.Array, kernel: jax.Array, axis: int, stride: int
) -> tuple[jax.Array, jax.Array]:
    """Moves blocks of `stride` pixels into the channels, for a shorter kernel with stride 1."""
    length, size = x.shape[axis + 1], kernel.shape[axis]
    tap_count = count_outputs(size, stride)
    block_count = count_outputs(length, stride) + tap_count - 1
    x = pad_axis(x, axis + 1, size // 2, block_count * stride - length - size // 2)
    kernel = pad_axis(kernel, axis, 0, tap_count * stride - size)
    return fold_axis(x, axis + 1, stride), fold_axis(kernel, axis, stride, -2)


def _align_axis(x: jax.Array, axis: int) -> jax.Array:
    return pad_axis(x, axis, 0, -x.shape[axis] % _ALIGNMENT)
