"""A video backbone with its input preprocessing and its normalization layers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from temporal_jax.encoders import custom
from temporal_jax.encoders.backbone import GRID_COLLECTION, ConvBackbone
from temporal_jax.encoders.base import (
    Encoder,
    EncoderOutput,
    NormFactory,
    Variables,
    global_average_pool,
    to_unit_range,
)
from temporal_jax.encoders.pooling import compute_grid_features
from temporal_jax.layers.norm import TemporalGroupNorm
from temporal_jax.numeric_types import NonNegativeFloat, PositiveFloat, UnitInterval

# The keys of the `encoder` section that do not depend on the backbone.
SHARED_KEYS = (
    *("name", "norm", "dtype", "motion", "pooling", "pixel_mean", "pixel_std"),
    *("initial_weights", "frozen_parameters", "learning_rate_scale"),
)


@dataclasses.dataclass(frozen=True)
class VideoEncoder(Encoder):
    """The `encoder` section of a video method.

    Attributes:
        name: The name of a built-in or registered backbone.
        norm: `tgn` (Sync-TGN) computes batch statistics for each time group, and `bn` (Sync-BN)
            over all of them.
        dtype: `float32` or `bfloat16`, for the backbone's activations. Variables are float32.
        motion: The input is `motion` times the difference to the next frame, plus `1 - motion`
            times the frame. 0 is plain RGB.
        pooling: How a clip's feature map becomes its embedding. `mean` is the backbone's own global
            pooling. `grid` appends features of a 2x2x2 grid over time, height and width, which keep
            order and coarse position. Self-supervised objectives always use `mean`.
        pixel_mean, pixel_std: Standardize red, green and blue, in the range 0 to 1.
        initial_weights: The run, export or pretrained model to start from, such as
            `hf://facebook/dinov2-small`. It supplies the backbone and its preprocessing.
        frozen_parameters: Comma-separated glob patterns of the parameters or modules that are not
            trained, such as `stem_*,stage[01]_*`.
        learning_rate_scale: Multiplies the encoder's learning rate, but not that of other networks.
        backbone_config: The backbone's own keys.
        factory: Creates the backbone's module.
    """

    name: str
    norm: Literal["tgn", "bn"] = "tgn"
    dtype: Literal["float32", "bfloat16"] = "float32"
    motion: UnitInterval = 0.0
    _: dataclasses.KW_ONLY
    pooling: Literal["mean", "grid"] = "mean"
    pixel_mean: tuple[UnitInterval, UnitInterval, UnitInterval] = (0.45, 0.45, 0.45)
    pixel_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.225, 0.225, 0.225)
    initial_weights: str = ""
    frozen_parameters: str = ""
    learning_rate_scale: NonNegativeFloat = 1.0
    backbone_config: Any
    factory: Callable[..., Any] = dataclasses.field(repr=False)

    def __post_init__(self) -> None:
        try:
            hash(self.backbone_config)
        except TypeError as error:
            raise ValueError(
                f"the config of the backbone {self.name!r} must be hashable ({error}). Declare its"
                " sequences as tuples"
            ) from error

    def norm_layer(self, train: bool, axis_name: str | None = None) -> NormFactory:
        """Returns the constructor of the `encoder.norm` layer, for `[batch, group, ...]` inputs."""
        return functools.partial(TemporalGroupNorm, train, axis_name, self.norm == "tgn")

    @property
    def frozen_patterns(self) -> str:
        return ",".join(
            [self.frozen_parameters, *getattr(self.factory, "frozen_modules", ())]
        ).strip(",")

    def create_module(self, train: bool, axis_name: str | None = None) -> nn.Module:
        """Returns the backbone, which takes the result of `preprocess_clips`."""
        return self._create_adapter(train, axis_name).module

    def init(self, key: jax.Array, clips: Shaped[Array, "b g t h w 3"]) -> Variables:
        return self._create_adapter(train=False).init(key, self.preprocess_clips(clips))

    def apply(self, variables: Variables, clips: Shaped[Array, "... t h w 3"]) -> EncoderOutput:
        output = self._create_adapter(train=False).apply(variables, self.preprocess_clips(clips))
        return self._apply_pooling(output)

    def apply_training(
        self,
        variables: Variables,
        clips: Shaped[Array, "b g t h w 3"],
        keys: jax.Array,
        axis_name: str | None = None,
    ) -> tuple[EncoderOutput, Variables]:
        adapter = self._create_adapter(True, axis_name, clips.shape[1])
        output, batch_stats = adapter.apply_training(variables, self.preprocess_clips(clips), keys)
        return self._apply_pooling(output), batch_stats

    def preprocess_clips(self, clips: Shaped[Array, "... t h w 3"]) -> Float[Array, "... t h w 3"]:
        """Returns the input of the backbone's first layer."""
        clips = to_unit_range(clips)
        x = clips - _to_channel_constant(self.pixel_mean)
        if self.motion:
            slice_time = functools.partial(jax.lax.slice_in_dim, clips, axis=clips.ndim - 4)
            difference = jnp.concatenate([slice_time(1, None), slice_time(-1, None)], -4) - clips
            x = self.motion * difference + (1 - self.motion) * x
        return (x / _to_channel_constant(self.pixel_std)).astype(self.dtype)

    def _apply_pooling(self, output: "EncoderOutput | _StagedOutput") -> EncoderOutput:
        feature_map, pooled = output[:2]
        if self.pooling == "grid":
            # Differences along several axes help on an early, narrow map, and hurt on a final one.
            grid = (output.grid_map, 8) if isinstance(output, _StagedOutput) else (feature_map, 4)
            pooled = jnp.concatenate([pooled, compute_grid_features(*grid)], -1)
        return EncoderOutput(feature_map, pooled)

    def _create_adapter(
        self, train: bool, axis_name: str | None = None, group_count: int = 1
    ) -> "_GroupedAdapter | custom.FlatAdapter":
        frozen: dict[str, Any] = {"frozen_parameters": self.frozen_parameters}
        module_class = getattr(self.factory, "module_class", self.factory)
        if isinstance(module_class, type) and issubclass(module_class, ConvBackbone):
            norm: NormFactory = functools.partial(self.norm_layer(train, axis_name), **frozen)
            return _GroupedAdapter(self.factory(self.backbone_config, norm))
        arguments = train, axis_name, self.norm == "tgn"
        norm = functools.partial(
            custom.FlatGroupNorm, *arguments, group_count=group_count, **frozen
        )
        options = {"norm": norm, "dtype": jnp.dtype(self.dtype)}
        module = custom.call_with_supported(self.factory, self.backbone_config, **options)
        return custom.FlatAdapter(self.name, module, axis_name)


def _to_channel_constant(values: tuple[float, ...]) -> float | np.ndarray:
    """A scalar, where possible, spares the fused input loop a broadcast over three channels."""
    return values[0] if len(set(values)) == 1 else np.array(values, np.float32)


class _StagedOutput(NamedTuple):
    feature_map: jax.Array
    pooled: jax.Array
    grid_map: jax.Array


@dataclasses.dataclass(frozen=True)
class _GroupedAdapter:
    """Calls a built-in backbone, which accepts the group axis."""

    module: nn.Module

    def init(self, key: jax.Array, inputs: jax.Array) -> Variables:
        return self.module.init(key, inputs)

    def apply(self, variables: Variables, inputs: jax.Array) -> _StagedOutput:
        return self._apply_module(variables, inputs, [GRID_COLLECTION])[0]

    def apply_training(
        self, variables: Variables, inputs: jax.Array, keys: jax.Array
    ) -> tuple[_StagedOutput, Variables]:
        output, updated = self._apply_module(variables, inputs, [GRID_COLLECTION, "batch_stats"])
        return output, updated["batch_stats"]

    def _apply_module(
        self, variables: Variables, inputs: jax.Array, mutable: list[str]
    ) -> tuple[_StagedOutput, Variables]:
        output, updated = self.module.apply(variables, inputs, mutable=mutable)
        has_pooling = isinstance(output, EncoderOutput)
        feature_map, pooled = output if has_pooling else (output, global_average_pool(output))
        (grid_map,) = updated.get(GRID_COLLECTION, {}).get("grid", [feature_map])
        return _StagedOutput(feature_map, pooled, grid_map), updated
