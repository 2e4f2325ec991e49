"""Prediction and cycle losses in which every hop must land on a real clip."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Embeddings = Float[Array, "b 3 d"]
Predictions = Float[Array, "b 2 d"]


def compute_prediction_loss(
    z: Embeddings, forward: Predictions, backward: Predictions, temperature: float
) -> Float[Array, ""]:
    """Returns the cross-entropy of each prediction's clip, among all clips but its source.

    Args:
        z: The unit-length embeddings of the past, present and future clips.
        forward: The predictions of the next clip, from the past and the present.
        backward: The predictions of the previous clip, from the present and the future.
        temperature: Divides the dot products, to give logits.
    """
    indices = jnp.arange(z.shape[0] * 3).reshape(-1, 3)
    sources = jnp.concatenate([indices[:, :2], indices[:, 1:]], 1)
    targets = jnp.concatenate([indices[:, 1:], indices[:, :2]], 1)
    logits = jnp.concatenate([forward, backward], 1) @ jax.lax.collapse(z, 0, 2).T / temperature
    is_candidate = sources[..., None] != indices.ravel()
    log_probabilities = jax.nn.log_softmax(logits, where=is_candidate)
    return -jnp.take_along_axis(log_probabilities, targets[..., None], -1).mean()


def compute_routed_cycle_loss(
    z: Embeddings, forward: Predictions, backward: Predictions, temperature: float
) -> Float[Array, ""]:
    """Returns the negative log-probability that a random walk of two hops ends at its start.

    A walk hops from an earlier clip to any later one, with the softmax of the forward prediction's
    similarities, and back likewise; or it starts at a later clip. No hop stays at its clip. Unlike
    `cycle_closure`, predictors that merely invert each other do not minimize it. The arguments are
    those of `compute_prediction_loss`.
    """
    indices = jnp.arange(z.shape[0] * 3).reshape(-1, 3)
    is_hop = indices[:, :2].reshape(-1, 1) != indices[:, 1:].ravel()
    earlier, later, forward, backward = (
        jax.lax.collapse(x, 0, 2) for x in (z[:, :2], z[:, 1:], forward, backward)
    )
    outward = jax.nn.log_softmax(forward @ later.T / temperature, 1, where=is_hop)
    homeward = jax.nn.log_softmax(earlier @ backward.T / temperature, 0, where=is_hop)
    round_trips = jnp.where(is_hop, outward + homeward, -jnp.inf)
    return -sum(jax.nn.logsumexp(round_trips, axis).mean() for axis in (0, 1)) / 2  # type: ignore[return-value]
