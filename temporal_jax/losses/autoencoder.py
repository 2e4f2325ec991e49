"""Losses of "Exploring a Mixed Representation for Encoding Temporal Coherence"."""

import chex
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, Shaped


def reconstruction(x: Float[Array, "... m"], x_hat: Float[Array, "... m"]) -> Float[Array, ""]:
    """Computes the reconstruction loss: Equation 1 of the mixed-representation paper.

    Args:
        x: The `[..., m]` inputs.
        x_hat: Their reconstructions, of the same shape.

    Returns:
        The squared error, summed over the last axis and averaged over the others.

    Raises:
        AssertionError: If the shapes differ.

    >>> float(reconstruction(jnp.zeros((4, 3)), jnp.ones((4, 3))))
    3.0
    """
    chex.assert_equal_shape([x, x_hat])
    return jnp.square(jnp.asarray(x, jnp.float32) - x_hat).sum(-1).mean()


def kl_sparsity(
    z: Float[Array, "... n"], rho: float, axis_name: str | None = None
) -> Float[Array, ""]:
    """Computes the sparsity loss: Equation 2 of the mixed-representation paper.

    Args:
        z: The `[..., n]` activations of `n` units, from 0 to 1.
        rho: The target mean activation.
        axis_name: A mapped axis to include in each unit's mean, before the logarithm.

    Returns:
        The Bernoulli KL divergence between `rho` and each unit's mean, summed over units.

    Raises:
        ValueError: If `rho` is a Python number outside the open interval (0, 1).

    >>> round(float(kl_sparsity(jnp.full((4, 3), 0.25), 0.25)), 6)
    0.0
    """
    if isinstance(rho, int | float) and not 0 < rho < 1:
        raise ValueError(f"rho must lie strictly between 0 and 1, got {rho}.")
    mean = jnp.asarray(z, jnp.float32).reshape(-1, z.shape[-1]).mean(0)
    if axis_name is not None:
        mean = lax.pmean(mean, axis_name)
    # A saturated sigmoid rounds to exactly 0 or 1.
    mean = jnp.clip(mean, 1e-12, 1 - jnp.finfo(jnp.float32).epsneg)
    return (xlogy(rho, rho / mean) + xlogy(1 - rho, (1 - rho) / (1 - mean))).sum()


def temporal_coherence(
    z: Float[Array, "b t n"],
    feature_mask: Shaped[Array, " n"],
    pair_mask: Shaped[Array, "b t-1"] | None = None,
) -> Float[Array, ""]:
    """Computes the temporal coherence loss: Equation 3 of the mixed-representation paper.

    Args:
        z: The `[b, t, n]` activations of `n` units in `t` consecutive frames.
        feature_mask: `[n]`, true for the invariant units.
        pair_mask: `[b, t - 1]`, false for frame pairs to exclude, such as those of two sequences.

    Returns:
        The squared frame difference, summed over units and averaged over pairs; 0 without pairs.

    Raises:
        AssertionError: If an argument has another shape.

    >>> z = jnp.array([[[0.0, 0.0], [2.0, 9.0]]])
    >>> float(temporal_coherence(z, jnp.array([True, False])))
    4.0
    """
    chex.assert_rank(z, 3)
    chex.assert_shape(feature_mask, z.shape[2:])
    distances = (jnp.square(jnp.diff(jnp.asarray(z, jnp.float32), axis=1)) * feature_mask).sum(-1)
    if pair_mask is None:
        pair_mask = jnp.ones(distances.shape)
    chex.assert_equal_shape([pair_mask, distances])
    pair_count = pair_mask.sum()
    return (distances * pair_mask).sum() / jnp.where(pair_count > 0, pair_count, 1)
