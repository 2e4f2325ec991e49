"""Adapts a user's Flax module, which takes one batch axis, to `[batch, group, ...]` clips."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from data_pipelines.errors import UserError
from temporal_jax.encoders.base import EncoderOutput, Variables, global_average_pool
from temporal_jax.layers.norm import TemporalGroupNorm

_COLLECTIONS = ("params", "batch_stats")


class FlatGroupNorm(TemporalGroupNorm):
    """`TemporalGroupNorm` for inputs whose first axis holds `group_count` groups consecutively."""

    group_count: int = 1

    def __call__(self, x: jax.Array) -> jax.Array:
        grouped = x.reshape(self.group_count, -1, *x.shape[1:]).swapaxes(0, 1)
        return super().__call__(grouped).swapaxes(0, 1).reshape(x.shape)


@dataclasses.dataclass(frozen=True)
class FlatAdapter:
    """Calls `module` as `register_backbone` specifies."""

    name: str
    module: nn.Module
    axis_name: str | None

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise UserError(
                f"The factory of the backbone {self.name!r} returned {type(self.module).__name__}."
                " Expected a flax.linen.Module."
            )

    def init(self, key: jax.Array, inputs: jax.Array) -> Variables:
        inputs = inputs.reshape(-1, *inputs.shape[-4:])
        variables = nn.meta.unbox(self.module.init(key, inputs, **self._get_mode_arguments(False)))
        if unsupported := variables.keys() - set(_COLLECTIONS):
            raise UserError(
                f"The backbone {self.name!r} has the variable collection {min(unsupported)!r}."
                " Only params and batch_stats are trained and stored."
            )
        return {collection: variables.get(collection, {}) for collection in _COLLECTIONS}

    def apply(self, variables: Variables, inputs: jax.Array) -> EncoderOutput:
        flat = inputs.reshape(-1, *inputs.shape[-4:])
        output = self._to_output(
            self.module.apply(variables, flat, **self._get_mode_arguments(False)), flat
        )
        return jax.tree.map(lambda x: x.reshape(*inputs.shape[:-4], *x.shape[1:]), output)

    def apply_training(
        self, variables: Variables, inputs: jax.Array, keys: jax.Array
    ) -> tuple[EncoderOutput, Variables]:
        def apply_module(flat: jax.Array, key: jax.Array) -> tuple[EncoderOutput, Variables]:
            result, updated = self.module.apply(
                variables, flat, **self._get_mode_arguments(True), rngs=key, mutable="batch_stats"
            )
            return self._to_output(result, flat), updated.get("batch_stats", {})

        if not variables["batch_stats"]:
            # One key for each example makes dropout independent of the device count.
            return jax.vmap(apply_module)(inputs, keys)
        batch_size, group_count = inputs.shape[:2]
        flat = inputs.swapaxes(0, 1).reshape(-1, *inputs.shape[2:])
        output, batch_stats = apply_module(flat, keys[0])
        if self.axis_name is not None:  # `nn.BatchNorm` computes them on each device.
            batch_stats = jax.lax.pmean(batch_stats, self.axis_name)
        return jax.tree.map(
            lambda x: x.reshape(group_count, batch_size, *x.shape[1:]).swapaxes(0, 1), output
        ), batch_stats

    def _get_mode_arguments(self, train: bool) -> dict[str, Any]:
        parameters = inspect.signature(self.module.__call__).parameters
        modes = {
            "train": train,
            "training": train,
            "is_training": train,
            "deterministic": not train,
        }
        return {name: value for name, value in modes.items() if name in parameters}

    def _to_output(self, result: Any, inputs: jax.Array) -> EncoderOutput:
        feature_map, pooled = result if isinstance(result, EncoderOutput) else (result, None)
        shape: tuple[int, ...] = getattr(feature_map, "shape", ())
        if len(shape) not in (2, 3, 5) or shape[0] != inputs.shape[0]:
            raise UserError(
                f"The backbone {self.name!r} returned {shape or type(feature_map).__name__} for"
                f" clips of shape {inputs.shape}. Expected [batch, features], [batch, time,"
                " features] or [batch, time, height, width, features]."
            )
        feature_map = feature_map.reshape(*shape[:-1], *[1] * (5 - len(shape)), shape[-1])
        if pooled is None:
            return EncoderOutput(feature_map, global_average_pool(feature_map))
        if pooled.shape != (shape[0], shape[-1]):
            raise UserError(
                f"The backbone {self.name!r} returned pooled of shape {pooled.shape}, with a"
                f" feature_map of shape {shape}. Expected {(shape[0], shape[-1])}."
            )
        return EncoderOutput(feature_map, pooled.astype(jnp.float32))


def call_with_supported[T](function: Callable[..., T], *arguments: Any, **optional: Any) -> T:
    """Calls `function` with those `optional` keywords that it has unbound parameters for."""
    parameters = inspect.signature(function).parameters.keys() - getattr(function, "keywords", {})
    return function(*arguments, **{key: optional[key] for key in optional.keys() & parameters})
