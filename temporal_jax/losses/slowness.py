"""The unit-variance and decorrelation constraints of Slow Feature Analysis."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def standardize_units(
    z: Float[Array, "... n"], axis_name: str | None = None
) -> Float[Array, "... n"]:
    """Scales each unit of `z` to zero mean and unit variance, over other axes and `axis_name`.

    >>> standardize_units(jnp.array([[0.25], [0.75]])).round(3).tolist()
    [[-1.0], [1.0]]
    """
    flat = jnp.asarray(z, jnp.float32).reshape(-1, z.shape[-1])
    centered = flat - _average_devices(flat.mean(0), axis_name)
    variance = _average_devices(jnp.square(centered).mean(0), axis_name)
    # With a larger epsilon, a unit could lower the coherence loss by reducing its variance.
    return (centered * lax.rsqrt(variance + 1e-10)).reshape(z.shape)


def compute_correlation_penalty(
    z: Float[Array, "... n"], axis_name: str | None = None
) -> Float[Array, ""]:
    """Sums, over the standardized units of `z`, the mean squared correlation with other units.

    >>> float(compute_correlation_penalty(jnp.array([[1.0, -1.0], [-1.0, 1.0]])))
    2.0
    """
    size = z.shape[-1]
    flat = jnp.asarray(z, jnp.float32).reshape(-1, size)
    matrix = _average_devices(flat.T @ flat / len(flat), axis_name)
    return jnp.square(jnp.where(jnp.eye(size, dtype=bool), 0, matrix)).sum() / max(1, size - 1)


def _average_devices(mean: Array, axis_name: str | None) -> Array:
    return mean if axis_name is None else lax.pmean(mean, axis_name)
