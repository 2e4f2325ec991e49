"""Pooling that keeps the order of time and coarse position."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# Indices into the flattened 2x2x2 Haar coefficients: the mean; time, height and width; the rest.
_BLOCK_ORDER = (0, 4, 2, 1, 6, 5, 3, 7)


def compute_grid_features(
    feature_map: Float[Array, "... t h w f"], block_count: int
) -> Float[Array, "... block_count*f"]:
    """Returns `block_count` Haar coefficients of the map's average over a 2x2x2 grid, in float32.

    Each block is half the difference of the second half and the first along some axes, and the mean
    along the others. Unlike the eight cells, the blocks separate what changes from what is
    constant, so a probe that standardizes its features sees small changes.
    """
    x = feature_map.astype(jnp.float32)
    for axis in (-4, -3, -2):
        x = jnp.moveaxis(jnp.moveaxis(x, axis, -1) @ _create_haar_basis(x.shape[axis]), -1, axis)
    blocks = jnp.unstack(x.reshape(*x.shape[:-4], 8, x.shape[-1]), axis=-2)
    return jnp.concatenate([blocks[index] for index in _BLOCK_ORDER[:block_count]], -1)


def _create_haar_basis(length: int) -> Float[np.ndarray, "length 2"]:
    """The middle element of an odd `length` is in both halves, and cancels in their difference."""
    signs = np.sign(np.arange(length) - (length - 1) / 2)
    return np.stack([np.ones(length), signs], 1).astype(np.float32) / length
