"""Compares the GPU lowering with XLA's own convolution, on the default device."""

import pytest

from temporal_jax.layers.convolution import gpu
from tests.layers.test_conv import assert_equals_lax

# Input shape, kernel shape, strides, and the expected output frames per position.
FOLDED_CASES = {
    "resnet_stem": ((2, 8, 13, 10, 3), (7, 7, 7, 3, 64), (1, 2, 2), 2),
    "prime_length": ((1, 7, 6, 5, 3), (3, 7, 7, 3, 5), (1, 4, 4), 1),
    "strided_time": ((2, 7, 6, 6, 3), (5, 7, 7, 3, 4), (2, 2, 2), 2),
    "narrow_stem": ((1, 8, 5, 6, 3), (5, 3, 3, 3, 8), (1, 2, 2), 4),
    "spatial_stem": ((2, 6, 7, 6, 3), (1, 7, 7, 3, 4), (2, 2, 2), 1),
    "two_frames": ((2, 2, 5, 4, 3), (7, 3, 3, 3, 5), (1, 1, 1), 2),
    "one_gray_frame": ((2, 1, 5, 6, 1), (3, 5, 5, 1, 8), (1, 2, 2), 1),
}


@pytest.mark.parametrize("name", FOLDED_CASES)
def test_folded_convolution_equals_lax(name):
    shape, kernel_shape, strides, frame_count = FOLDED_CASES[name]
    assert (
        gpu.choose_frame_count(shape[1], kernel_shape[0], strides[0], kernel_shape[-1])
        == frame_count
    )
    assert_equals_lax(gpu.convolve, shape, kernel_shape, strides)
