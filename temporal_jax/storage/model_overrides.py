"""The config values that may change after training, because no encoder variable depends on them."""

import dataclasses
from typing import Any

from data_pipelines.errors import ArgumentError
from temporal_jax.config.migration import TaskMetadata
from temporal_jax.config.parsing import Overrides, override_config
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import flatten_config
from temporal_jax.storage.array_validation import validate_arrays
from temporal_jax.storage.model_state import ModelState

INFERENCE_KEYS = (
    *("clip.frames", "clip.size", "clip.fps", "clip.sampling", "clip.crop", "clip.region"),
    *("encoder.pooling", "encoder.dtype"),
)


def get_inference_values(config: Config) -> dict[str, Any]:
    return {key: value for key, value in flatten_config(config).items() if key in INFERENCE_KEYS}


def check_override_keys(overrides: Overrides | None) -> None:
    if invalid := [key for key in overrides or {} if key not in INFERENCE_KEYS]:
        raise ArgumentError(
            "overrides",
            f"{invalid[0]!r} cannot change in a trained model. Expected one of"
            f" {', '.join(INFERENCE_KEYS)}.",
        )


def override_model[T: ModelState](model: T, overrides: Overrides | None) -> T:
    """Returns `model` with `overrides`. Another pooling removes any classifier."""
    if not overrides:
        return model
    check_override_keys(overrides)
    config = override_config(model.config, overrides)
    if config == model.config:
        return model
    shapes = config.encoder.get_variable_shapes(config.clip.shape)
    validate_arrays(model.variables, shapes, "The model", "Remove the clip overrides.")
    old, new = (get_inference_values(c).get("encoder.pooling") for c in (model.config, config))
    if old != new:
        model = dataclasses.replace(model, classifier={}, task_metadata=TaskMetadata())
    return dataclasses.replace(model, config=config)
