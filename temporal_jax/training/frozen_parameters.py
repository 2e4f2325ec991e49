"""Separates the trainable parameters from those that `encoder.frozen_parameters` selects."""

from flax import traverse_util

from data_pipelines.errors import ArgumentError
from temporal_jax.layers.parameter_paths import matches_path, split_patterns
from temporal_jax.methods.base import PyTree


def select_trainable(params: dict[str, PyTree], patterns: str) -> dict[str, PyTree]:
    """Returns the parameters of all networks, without the encoder's that match `patterns`."""
    if not patterns:
        return params
    flat = traverse_util.flatten_dict(params["encoder"])
    for pattern in split_patterns(patterns):
        if not any(matches_path(pattern, path) for path in flat):
            raise ArgumentError(
                "encoder.frozen_parameters",
                f"encoder.frozen_parameters has {pattern!r}, which matches no parameter. The paths"
                f" start with {', '.join(params['encoder'])}.",
            )
    trainable = {path: leaf for path, leaf in flat.items() if not matches_path(patterns, path)}
    others = {name: tree for name, tree in params.items() if name != "encoder"}
    return others | ({"encoder": traverse_util.unflatten_dict(trainable)} if trainable else {})


def merge_trainable(
    params: dict[str, PyTree], trainable: dict[str, PyTree], patterns: str
) -> dict[str, PyTree]:
    """Returns `params` with new values for the result of `select_trainable`."""
    if not patterns:
        return trainable
    old, new = (traverse_util.flatten_dict(tree.get("encoder", {})) for tree in (params, trainable))
    return trainable | {"encoder": traverse_util.unflatten_dict(old | new)}
