"""The state of a run, and its stored form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import optax
from flax.serialization import from_state_dict, to_state_dict

from temporal_jax.methods.base import PyTree, Weights


class TrainState(NamedTuple):
    """Everything that changes during a run. All randomness derives from the seed and `step`.

    Attributes:
        step: The number of updates so far.
        weights: The trained networks.
        optimizer_state: The Optax state.
        teachers: The moving averages, by name.
        memory: The method's other state.
    """

    step: jax.Array
    weights: Weights
    optimizer_state: optax.OptState
    teachers: dict[str, Weights]
    memory: PyTree


def serialize_state(state: TrainState) -> dict[str, Any]:
    """Returns the nested dict that a checkpoint stores. The leaves may be abstract."""
    return {
        "step": state.step,
        "weights": serialize_weights(state.weights),
        "optimizer": to_state_dict(state.optimizer_state),
        "teachers": {name: serialize_weights(w) for name, w in state.teachers.items()},
        "memory": to_state_dict(state.memory),
    }


def deserialize_state(stored: Mapping[str, Any], shapes: TrainState) -> TrainState:
    return TrainState(
        stored["step"],
        _deserialize_weights(stored["weights"], shapes.weights),
        from_state_dict(shapes.optimizer_state, stored["optimizer"]),
        {n: _deserialize_weights(stored["teachers"][n], w) for n, w in shapes.teachers.items()},
        from_state_dict(shapes.memory, stored["memory"]),
    )


def serialize_weights(weights: Weights) -> dict[str, Any]:
    return to_state_dict({"params": weights.params, "batch_stats": weights.batch_stats})


def _deserialize_weights(stored: Mapping[str, Any], shapes: Weights) -> Weights:
    return Weights(
        from_state_dict(shapes.params, stored["params"]),
        from_state_dict(shapes.batch_stats, stored["batch_stats"]),
    )
