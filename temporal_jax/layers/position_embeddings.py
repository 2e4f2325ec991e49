"""Position embeddings of vision transformers, for token grids of any size."""

from typing import NamedTuple

import einops
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

# The parameter of Keys' cubic kernel in PyTorch. `jax.image.resize` uses -0.5.
_CUBIC_PARAMETER = -0.75
_ROTARY_BASE = 10_000


def resize_embeddings(
    embeddings: Float[Array, "h w f"], height: int, width: int
) -> Float[Array, "height width f"]:
    """Interpolates bicubically as PyTorch does: no antialiasing, and replicated edges."""
    rows, columns = map(_compute_cubic_weights, embeddings.shape[:2], (height, width))
    return jnp.einsum("yh,xw,hwf->yxf", rows, columns, embeddings, precision=lax.Precision.HIGHEST)


def _compute_cubic_weights(input_size: int, output_size: int) -> Float[np.ndarray, "output input"]:
    centers = (np.arange(output_size)[:, None] + 0.5) * input_size / output_size - 0.5
    taps = np.floor(centers).astype(int) + np.arange(-1, 3)
    d, a = np.abs(centers - taps), _CUBIC_PARAMETER
    weights = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    one_hot = np.eye(input_size)[taps.clip(0, input_size - 1)]
    return np.einsum("ot,oti->oi", weights, one_hot).astype(np.float32)


class RotaryEmbedding(NamedTuple):
    """The cosine and sine of an angle for each token, and each feature of an attention head."""

    cos: Float[Array, "1 n 1 d"]
    sin: Float[Array, "1 n 1 d"]

    def rotate(self, x: Float[Array, "b n heads d"]) -> Float[Array, "b n heads d"]:
        """Rotates each pair of adjacent features of queries or keys."""
        first, second = jnp.unstack(x.reshape(*x.shape[:-1], -1, 2), axis=-1)
        orthogonal = jnp.stack([-second, first], -1).reshape(x.shape)
        return (x * self.cos + orthogonal * self.sin).astype(x.dtype)


def create_rotary_embedding(grid_shape: tuple[int, ...], head_size: int) -> RotaryEmbedding:
    """Returns V-JEPA 2's embedding, in which time, height and width each rotate a third of a head.

    The published weights were trained with the frequencies tiled instead of interleaved, so the two
    features of a pair have different angles.
    """
    frequency_count = head_size // 6
    frequencies = _ROTARY_BASE ** -np.linspace(0, 1, frequency_count, endpoint=False)
    positions = np.indices(grid_shape).reshape(3, -1)
    angles = einops.repeat(positions[..., None] * frequencies, "axes n f -> n (axes 2 f)")
    angles = np.pad(angles, [(0, 0), (0, head_size % 6)])[None, :, None]
    return RotaryEmbedding(*(jnp.asarray(f(angles), jnp.float32) for f in (np.cos, np.sin)))
