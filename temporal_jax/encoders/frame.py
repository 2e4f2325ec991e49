"""The autoencoder's encoders, which map each frame independently to sigmoid units."""

import dataclasses
import functools
from typing import Annotated, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Interval
from jaxtyping import Array, Float, Shaped

from temporal_jax.encoders.base import Encoder, EncoderOutput, NormFactory, Variables, to_unit_range
from temporal_jax.layers.convolution.conv import Conv
from temporal_jax.layers.norm import TemporalGroupNorm

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
# The initial activations are sparse: sigmoid(-2.2) is about 0.1.
_BIAS_INIT = nn.initializers.constant(-2.2)


class DenseFrameNetwork(nn.Module):
    """The paper's encoder: one affine map and a sigmoid."""

    units: int

    @nn.compact
    def __call__(self, x: Float[Array, "b g t h w c"]) -> Float[Array, "b g t units"]:
        pixels = x.reshape(-1, np.prod(x.shape[-3:]))
        # Attenuating the frame's mean is linear and invertible, so the model class is unchanged.
        # Without it, bright frames saturate every unit within a few steps.
        pixels = pixels - 0.9 * pixels.mean(1, keepdims=True)
        code = nn.sigmoid(nn.Dense(self.units, bias_init=_BIAS_INIT, name="code")(pixels))
        return code.reshape(*x.shape[:-3], self.units)


class ConvFrameNetwork(nn.Module):
    """Convolutions and spatial average pooling.

    Pooling discards position, so the layer before it also receives coordinates. A unit can then be
    invariant to position, or encode it.
    """

    units: int
    norm: NormFactory

    @nn.compact
    def __call__(self, x: Float[Array, "b g t h w c"]) -> Float[Array, "b g t units"]:
        for depth, (width, size) in enumerate([(16, 5), (32, 3), (64, 3)]):
            stride = 1 if depth == 0 and x.shape[-3] < 24 else 2
            x = Conv(width, (1, size, size), (1, stride, stride), name=f"conv{depth}")(x)
            x = nn.relu(self.norm(name=f"norm{depth}")(x))
        coordinates = np.stack(np.meshgrid(*(np.linspace(-2, 2, n) for n in x.shape[-3:-1])), -1)
        x = nn.Dense(256, use_bias=False, name="mix")(x)
        x = nn.relu(x + nn.Dense(256, name="place")(coordinates.astype(np.float32)))
        x = self.norm(name="pool_norm")(x.mean((-3, -2)))
        return nn.sigmoid(nn.Dense(self.units, bias_init=_BIAS_INIT, name="code")(x))


@dataclasses.dataclass(frozen=True)
class FrameEncoder(Encoder):
    """The `encoder` section of the autoencoder. Its feature map holds each frame's code.

    Attributes:
        name: `dense` (the paper's single layer) or `conv`.
        units: The size of the code, the paper's N.
        colour: False converts frames to grayscale.
    """

    name: Literal["dense", "conv"]
    units: Annotated[int, Interval(ge=1, le=16384)]
    colour: bool = False

    def preprocess_clips(self, clips: Shaped[Array, "... c"]) -> Float[Array, "... c2"]:
        """Converts grayscale or RGB clips to the encoder's channel count and to floats."""
        clips = to_unit_range(clips)
        if self.colour:
            return jnp.broadcast_to(clips, (*clips.shape[:-1], 3))
        return clips if clips.shape[-1] == 1 else (clips * _LUMA_WEIGHTS).sum(-1, keepdims=True)

    def init(self, key: jax.Array, clips: Shaped[Array, "b g t h w c"]) -> Variables:
        variables = self._create_module(False).init(key, self.preprocess_clips(clips))
        return {"batch_stats": {}, **variables}

    def apply(self, variables: Variables, clips: Shaped[Array, "... t h w c"]) -> EncoderOutput:
        codes = self._create_module(False).apply(variables, self.preprocess_clips(clips))
        return _to_output(jnp.asarray(codes))

    def apply_training(
        self,
        variables: Variables,
        clips: Shaped[Array, "b g t h w c"],
        keys: jax.Array,
        axis_name: str | None = None,
    ) -> tuple[EncoderOutput, Variables]:
        module = self._create_module(True, axis_name)
        codes, updated = module.apply(
            variables, self.preprocess_clips(clips), mutable="batch_stats"
        )
        return _to_output(codes), updated.get("batch_stats", {})

    def _create_module(self, train: bool, axis_name: str | None = None) -> nn.Module:
        if self.name == "dense":
            return DenseFrameNetwork(self.units)
        return ConvFrameNetwork(self.units, functools.partial(TemporalGroupNorm, train, axis_name))


def get_frame_codes(output: EncoderOutput) -> Float[Array, "... t units"]:
    return output.feature_map[..., 0, 0, :]


def _to_output(codes: Float[Array, "... t units"]) -> EncoderOutput:
    return EncoderOutput(codes[..., None, None, :], codes.mean(-2))
