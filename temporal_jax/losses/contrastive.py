"""InfoNCE, as in "Back to the Future: Cycle Encoding Prediction" (Yang et al., 2021)."""

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def l2_normalize(z: Float[Array, "... d"]) -> Float[Array, "... d"]:
    """L2-normalizes the last axis of `z`, so that dot products are cosine similarities.

    >>> l2_normalize(jnp.array([0.0, -2.0])).tolist()
    [0.0, -1.0]
    """
    return z * jax.lax.rsqrt(jnp.square(z).sum(-1, keepdims=True) + 1e-12)


def info_nce(
    anchor: Float[Array, "b d"],
    positive: Float[Array, "b d"],
    negatives: Float[Array, "b k d"],
    temperature: float,
    *,
    shared: Float[Array, "n d"] | None = None,
    mask: Bool[Array, "b k+n"] | None = None,
) -> Float[Array, ""]:
    """Computes the InfoNCE loss: Equations 5 and 6 of Yang et al. (2021).

    Args:
        anchor: The `[b, d]` query embeddings.
        positive: The `[b, d]` positive of each anchor.
        negatives: The `[b, k, d]` negatives of each anchor.
        temperature: Divides the dot products, to give logits.
        shared: `[n, d]` further negatives, common to all anchors.
        mask: `[b, k + n]`, false for negatives to exclude: `negatives` first, then `shared`.

    Returns:
        The softmax cross-entropy of the positive, averaged over anchors.

    Raises:
        AssertionError: If `anchor`, `positive`, `negatives` or `mask` has another shape.
        ValueError: If `temperature` is a Python number that is not positive.

    >>> z = jnp.ones((2, 4))
    >>> round(float(jnp.exp(info_nce(z, z, jnp.ones((2, 3, 4)), 1.0))), 3)
    4.0
    """
    logits = compute_candidate_logits(
        anchor, positive, negatives, temperature, shared=shared, mask=mask
    )
    return -jax.nn.log_softmax(logits)[:, 0].mean()


def compute_candidate_logits(
    anchor: Float[Array, "b d"],
    positive: Float[Array, "b d"],
    negatives: Float[Array, "b k d"],
    temperature: float,
    *,
    shared: Float[Array, "n d"] | None = None,
    mask: Bool[Array, "b k+n"] | None = None,
) -> Float[Array, "b 1+k+n"]:
    """Returns the logits of `info_nce`: the positive's first, and `-inf` where `mask` is false."""
    chex.assert_rank(anchor, 2)
    chex.assert_equal_shape([anchor, positive])
    chex.assert_shape(negatives, (anchor.shape[0], None, anchor.shape[1]))
    if isinstance(temperature, int | float) and temperature <= 0:
        raise ValueError(f"temperature must be positive, got {temperature}.")
    anchor = jnp.asarray(anchor, jnp.float32) / temperature
    logits = jnp.einsum("bd,bkd->bk", anchor, negatives)
    if shared is not None:
        logits = jnp.concatenate([logits, anchor @ shared.T], 1)
    if mask is not None:
        chex.assert_equal_shape([mask, logits])
        logits = jnp.where(mask, logits, -jnp.inf)
    return jnp.concatenate([(anchor * positive).sum(1, keepdims=True), logits], 1)
