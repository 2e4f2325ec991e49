"""A dense layer that is applied many times."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from temporal_jax.layers.shared_dense import create_shared_product

RNG = np.random.default_rng(0)
X, KERNEL = RNG.standard_normal((3, 2, 5), np.float32), RNG.standard_normal((5, 5), np.float32)


def apply_three_times(x, multiply):
    y = multiply(jnp.tanh(multiply(x)))
    return (y * multiply(jnp.sin(y[:, :1]))).sum()


@pytest.mark.parametrize("groups", [5, 8])
def test_value_and_gradients_equal_matmul(groups):
    def compute_gradients(layer):
        return jax.jit(jax.value_and_grad(lambda x, k: apply_three_times(x, layer(k)), (0, 1)))(
            X, KERNEL
        )

    actual = compute_gradients(lambda k: create_shared_product(k, 3, groups))
    expected = compute_gradients(lambda k: lambda x: x @ k)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), actual, expected)


def test_kernel_gradient_is_one_product():
    gradient = jax.jit(jax.grad(lambda k: apply_three_times(X, create_shared_product(k, 3, 5))))
    graph = gradient.lower(KERNEL).as_text()
    products = [line for line in graph.splitlines() if "dot_general" in line]
    assert sum(line.endswith("-> tensor<5x5xf32>") for line in products) == 1


def test_exceeding_group_count_raises():
    with pytest.raises(ValueError, match="nonnegative"):
        apply_three_times(X, create_shared_product(KERNEL, 3, 4))
