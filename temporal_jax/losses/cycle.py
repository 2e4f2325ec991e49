"""Cycle closure, from "Back to the Future: Cycle Encoding Prediction" (Yang et al., 2021)."""

import itertools
from collections.abc import Callable, Sequence

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Predictor = Callable[[jax.Array], jax.Array]

PAST, PRESENT, FUTURE = range(3)
# The six cycles: their forward and backward predictions in order, and the clips at which they start
# and reverse.
_PATHS = ("fb", "bf", "fb", "ffbb", "bf", "bbff")
START_INDICES = (PRESENT, PRESENT, PAST, PAST, FUTURE, FUTURE)
MIDPOINT_INDICES = (FUTURE, PAST, PRESENT, FUTURE, PRESENT, PAST)


def cycle_closure(
    z_past: Float[Array, "b d"],
    z_now: Float[Array, "b d"],
    z_future: Float[Array, "b d"],
    forward: Predictor,
    backward: Predictor,
    *,
    grouped: bool = False,
    references: Sequence[Float[Array, "b d"]] | None = None,
) -> Float[Array, ""]:
    """Computes the cycle-closure loss: Equation 4 of Yang et al. (2021).

    Args:
        z_past, z_now, z_future: The `[b, d]` embeddings of three consecutive clips.
        forward, backward: Map `[b, d]` embeddings to those of the next and the previous clip.
        grouped: The predictors map `[b, g, d]` arrays instead, so that 8 calls replace 16.
        references: Other embeddings of the three clips, such as a teacher's. Each cycle's end is
            then compared with one of them, instead of with its start.

    Returns:
        The distance from each cycle's start to its end, summed over six cycles, averaged over `b`.

    Raises:
        AssertionError: If an embedding, a reference or a prediction has another shape.

    >>> z = jnp.zeros((1, 1))
    >>> float(cycle_closure(z, z, z, lambda z: z + 1, lambda z: z))
    8.0
    """
    embeddings = z_past, z_now, z_future
    references = embeddings if references is None else references
    chex.assert_equal(len(references), 3)
    chex.assert_equal_shape([*embeddings, *references])
    _, ends = predict_cycles(embeddings, forward, backward, grouped=grouped)
    expected_ends = jnp.stack([references[index] for index in START_INDICES])
    return _compute_norm(expected_ends.astype(jnp.float32) - ends).sum(0).mean()


def predict_cycles(
    embeddings: Sequence[Float[Array, "b d"]],
    forward: Predictor,
    backward: Predictor,
    *,
    grouped: bool = False,
) -> tuple[Float[Array, "6 b d"], Float[Array, "6 b d"]]:
    """Runs the six cycles from the past, present and future `embeddings`.

    Returns:
        Their midpoints, which predict the clips `MIDPOINT_INDICES`, and their ends, which predict
        the clips `START_INDICES`.
    """
    chex.assert_rank(list(embeddings), 2)
    states = [[embeddings[index]] for index in START_INDICES]
    for depth, (letter, predict) in itertools.product(range(4), [("f", forward), ("b", backward)]):
        cycles = [i for i, path in enumerate(_PATHS) if path[depth : depth + 1] == letter]
        inputs = [states[i][-1] for i in cycles]
        outputs = predict(jnp.stack(inputs, 1)).swapaxes(0, 1) if grouped else map(predict, inputs)
        for i, z in zip(cycles, outputs, strict=True):
            states[i].append(z)
    midpoints, ends = [cycle[len(cycle) // 2] for cycle in states], [cycle[-1] for cycle in states]
    chex.assert_equal_shape([*embeddings, *midpoints, *ends])
    return jnp.stack(midpoints), jnp.stack(ends)


def compute_direction_accuracy(
    predicted_past: Float[Array, "b d"],
    predicted_future: Float[Array, "b d"],
    z_past: Float[Array, "b d"],
    z_future: Float[Array, "b d"],
) -> Float[Array, ""]:
    """Returns the percentage of predictions that are closer to their clip than to the opposite one.

    Distances are Euclidean, and a tie counts as half. Chance is 50, which is also the result for
    collapsed embeddings and for predictions that are equal in both directions.

    Args:
        predicted_past, predicted_future: The backward and forward predictions from the present.
        z_past, z_future: The embeddings of the previous and the next clip.

    >>> z = jnp.ones((1, 2))
    >>> float(compute_direction_accuracy(-z, z, -2 * z, 2 * z))
    100.0
    """
    chex.assert_equal_shape([predicted_past, predicted_future, z_past, z_future])
    predictions = jnp.stack([predicted_past, predicted_future]).astype(jnp.float32)
    targets = jnp.stack([z_past, z_future])
    distance, opposite_distance = (
        jnp.square(predictions - z).sum(-1) for z in (targets, targets[::-1])
    )
    return 50 * (1 + jnp.sign(opposite_distance - distance).mean())


def _compute_norm(x: jax.Array) -> jax.Array:
    """Returns the Euclidean norm over the last axis, with a zero gradient at zero."""
    square = jnp.square(x).sum(-1)
    is_zero = square == 0
    return jnp.where(is_zero, 0.0, jnp.sqrt(jnp.where(is_zero, 1.0, square)))
