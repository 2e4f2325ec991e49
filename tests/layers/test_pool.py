import jax
import numpy as np
import pytest

from temporal_jax.layers.pool import average_over_time, max_pool3d, native_max_pool


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(
    ("size", "strides"),
    [
        ((3, 3, 3), (2, 2, 2)),
        ((1, 3, 3), (1, 2, 2)),
        ((3, 3, 3), (1, 1, 1)),
        ((2, 2, 2), (2, 2, 2)),
    ],
)
def test_values_and_gradients_equal_lax(size, strides, ties):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 4, 7, 6, 3)).astype(np.float32) - 2
    x = x.round() if ties else x
    cotangent = rng.normal(size=native_max_pool(x, size, strides).shape).astype(np.float32)

    def compute_vjp(pool):
        y, pullback = jax.vjp(jax.jit(lambda x: pool(x, size, strides)), x)
        return y, *pullback(cotangent)

    for actual, expected in zip(compute_vjp(max_pool3d), compute_vjp(native_max_pool), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_even_window_starts_at_index_zero():
    x = np.arange(5.0).reshape(1, 5, 1, 1, 1)
    assert max_pool3d(x, (2, 2, 2), (2, 2, 2)).ravel().tolist() == [1, 3, 4]


def test_boundary_frame_is_weighted_in_both_intervals():
    x = np.array([3.0, 6, 9]).reshape(1, 3, 1, 1, 1)
    np.testing.assert_allclose(average_over_time(x, 2).ravel(), [4, 8], 1e-6)


def test_nan_propagates():
    x = np.zeros((1, 3, 3, 3, 1), np.float32)
    x[0, 1, 1, 1] = np.nan
    assert np.isnan(max_pool3d(x, (3, 3, 3), (2, 2, 2))).all()
