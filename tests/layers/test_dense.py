"""The dense layer of the vision transformers."""

import jax
import numpy as np

from temporal_jax.layers.dense import Dense

RNG = np.random.default_rng(0)
X, KERNEL, BIAS = (RNG.normal(size=s).astype(np.float32) for s in ((2, 5, 3), (3, 4), (4,)))


def apply_layer(x, kernel):
    return Dense(4).apply({"params": {"kernel": kernel, "bias": BIAS}}, x)


compute_gradients = jax.jit(jax.grad(lambda *inputs: (apply_layer(*inputs) ** 2).sum() / 2, (0, 1)))


def test_output_and_gradients_match_numpy():
    y = X @ KERNEL + BIAS
    np.testing.assert_allclose(apply_layer(X, KERNEL), y, atol=1e-5)
    x_gradient, kernel_gradient = compute_gradients(X, KERNEL)
    np.testing.assert_allclose(x_gradient, y @ KERNEL.T, atol=1e-4)
    np.testing.assert_allclose(kernel_gradient, np.einsum("bnc,bno->co", X, y), atol=1e-4)


def test_only_inference_lowers_to_a_convolution():
    assert "stablehlo.convolution" in jax.jit(apply_layer).lower(X, KERNEL).as_text()
    assert "stablehlo.convolution" not in compute_gradients.lower(X, KERNEL).as_text()
