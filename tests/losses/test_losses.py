"""Compares each loss, under `jit`, with a NumPy reference."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from temporal_jax import losses
from temporal_jax.losses.cycle import compute_direction_accuracy

few_examples = settings(max_examples=8, derandomize=True, deadline=None, database=None)
sizes = st.integers(1, 5)


def sample_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


@few_examples
@given(sizes, sizes, sizes)
def test_reconstruction_matches_numpy(b, t, m):
    x, x_hat = sample_normal(b, t, m), sample_normal(b, t, m, seed=1)
    errors = [sum((x[i, j] - x_hat[i, j]) ** 2) for i in range(b) for j in range(t)]
    assert jax.jit(losses.reconstruction)(x, x_hat) == pytest.approx(np.mean(errors), rel=1e-5)


@few_examples
@given(sizes, sizes, sizes, st.sampled_from([0.01, 0.1, 0.7]))
def test_kl_sparsity_matches_numpy(b, t, n, rho):
    z = 1 / (1 + np.exp(-sample_normal(b, t, n)))
    expected = 0
    for unit in range(n):
        mean = z[..., unit].mean()
        expected += rho * math.log(rho / mean) + (1 - rho) * math.log((1 - rho) / (1 - mean))
    assert jax.jit(losses.kl_sparsity)(z, rho) == pytest.approx(expected, rel=1e-4, abs=1e-6)


def test_kl_sparsity_averages_over_devices():
    z = 1 / (1 + np.exp(-sample_normal(4, 3, 5)))
    actual = jax.pmap(lambda z: losses.kl_sparsity(z, 0.1, "d"), "d")(z)
    np.testing.assert_allclose(actual, losses.kl_sparsity(z, 0.1), rtol=1e-5)


def test_kl_sparsity_is_finite_when_saturated():
    value, grad = jax.value_and_grad(losses.kl_sparsity)(jnp.array([[0.0, 1.0]]), 0.1)
    assert np.isfinite(value) and np.isfinite(grad).all()


@few_examples
@given(sizes, st.integers(2, 5), sizes, st.booleans())
def test_temporal_coherence_matches_numpy(b, t, n, masked):
    z, units = sample_normal(b, t, n), sample_normal(n) > -0.5
    pairs = sample_normal(b, t - 1, seed=2) > -0.5 if masked else None
    changes = [
        sum((z[i, j + 1, k] - z[i, j, k]) ** 2 for k in range(n) if units[k])
        for i in range(b)
        for j in range(t - 1)
        if not masked or pairs[i, j]
    ]
    expected = np.mean(changes) if changes else 0
    assert jax.jit(losses.temporal_coherence)(z, units, pairs) == pytest.approx(expected, rel=1e-5)


def test_temporal_coherence_without_pairs_is_zero():
    assert losses.temporal_coherence(sample_normal(2, 3, 4), np.ones(4), np.zeros((2, 2))) == 0
    assert losses.temporal_coherence(sample_normal(2, 1, 4), np.ones(4)) == 0


@few_examples
@given(sizes, sizes)
def test_cycle_closure_matches_numpy(b, d):
    past, now, future = (sample_normal(b, d, seed=seed) for seed in range(3))
    forward_kernel, backward_kernel = sample_normal(d, d, seed=3), sample_normal(d, d, seed=4)
    f, g = (lambda z: np.tanh(z @ forward_kernel)), (lambda z: z @ backward_kernel + 1)
    totals = []
    for p, n, u in zip(past, now, future, strict=True):
        residuals = [n - g(f(n)), n - f(g(n)), p - g(f(p)), p - g(g(f(f(p))))]
        residuals += [u - f(g(u)), u - f(f(g(g(u))))]
        totals.append(sum(np.linalg.norm(residual) for residual in residuals))
    loss = jax.jit(losses.cycle_closure, static_argnums=(3, 4))
    actual = loss(
        past, now, future, lambda z: jnp.tanh(z @ forward_kernel), lambda z: z @ backward_kernel + 1
    )
    assert actual == pytest.approx(np.mean(totals), rel=1e-4)


def test_cycle_ends_are_compared_with_references():
    z = np.zeros((1, 1), np.float32)
    references = z + 1, z + 10, z + 100  # Two cycles start at each clip.
    assert losses.cycle_closure(z, z, z, abs, abs, references=references) == 222


@pytest.mark.parametrize(
    ("predicted_past", "predicted_future", "expected"),
    [(-3, 0.5, 100), (1, -1, 0), (0.5, 0.5, 50), (0, 0, 50), (0, 1, 75)],
)
def test_direction_accuracy(predicted_past, predicted_future, expected):
    z = np.ones((3, 2), np.float32)
    assert compute_direction_accuracy(predicted_past * z, predicted_future * z, -z, z) == expected


def test_closed_cycles_are_a_stationary_zero():
    def compute_loss(z):
        return losses.cycle_closure(z, z, z, lambda z: 2 * z, lambda z: z / 2)

    value, grad = jax.value_and_grad(compute_loss)(sample_normal(3, 4))
    assert value == 0 and not grad.any()


@few_examples
@given(sizes, sizes, sizes, st.sampled_from([0.1, 1.0]), st.booleans())
def test_info_nce_matches_numpy(b, k, d, temperature, with_shared):
    anchor, positive, negatives = (
        sample_normal(b, d),
        sample_normal(b, d, seed=1),
        sample_normal(b, k, d),
    )
    shared, mask = sample_normal(3, d, seed=2), sample_normal(b, k + 3, seed=3) > 0
    terms = []
    for i in range(b):
        candidates = (
            np.concatenate([negatives[i], shared])[mask[i]] if with_shared else negatives[i]
        )
        scores = [math.exp(float(anchor[i] @ z) / temperature) for z in [positive[i], *candidates]]
        terms.append(-math.log(scores[0] / sum(scores)))
    options = {"shared": shared, "mask": mask} if with_shared else {}
    actual = jax.jit(losses.info_nce)(anchor, positive, negatives, temperature, **options)
    assert actual == pytest.approx(np.mean(terms), rel=1e-4, abs=1e-5)


def test_info_nce_is_finite_for_large_logits():
    z = 1e4 * sample_normal(2, 3)
    value, grad = jax.value_and_grad(losses.info_nce)(z, -z, z[:, None], 0.01)
    assert np.isfinite(value) and np.isfinite(grad).all()


@pytest.mark.parametrize(
    ("loss", "shapes", "other_arguments", "message"),
    [
        (losses.reconstruction, [(2, 3), (1, 3)], (), "different shapes"),
        (losses.temporal_coherence, [(2, 3), (3,)], (), "has rank 2 .* expected 3"),
        (losses.temporal_coherence, [(2, 3, 4), (1,)], (), r"shape \(1,\) but expected \(4"),
        (losses.temporal_coherence, [(2, 3, 4), (4,), (2, 3)], (), "different shapes"),
        (losses.cycle_closure, [(2, 3), (1, 3), (2, 3)], (abs, abs), "different shapes"),
        (losses.info_nce, [(2, 3)] * 3, (1.0,), r"shape \(2, 3\) but expected \(2, None, 3\)"),
    ],
)
def test_invalid_shape_raises(loss, shapes, other_arguments, message):
    with pytest.raises(AssertionError, match=message):
        loss(*map(np.ones, shapes), *other_arguments)


def test_rho_of_one_raises():
    with pytest.raises(ValueError, match=r"rho must lie strictly between 0 and 1, got 1\.0"):
        losses.kl_sparsity(np.ones((2, 3)), 1.0)


def test_zero_temperature_raises():
    with pytest.raises(ValueError, match=r"temperature must be positive, got 0\.0"):
        losses.info_nce(np.ones((2, 3)), np.ones((2, 3)), np.ones((2, 1, 3)), 0.0)
