"""A wide, shallow network over optical flow, alone or joined to a frozen DINOv2."""

import dataclasses
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
from annotated_types import Ge, MultipleOf
from jaxtyping import Array, Float

from data_pipelines.errors import ArgumentError
from temporal_jax.encoders.backbone import GRID_COLLECTION, ConvBackbone, ConvBackboneConfig
from temporal_jax.encoders.base import EncoderOutput, NormFactory, global_average_pool
from temporal_jax.encoders.vit import DINOv2, DINOv2Config
from temporal_jax.layers import motion_energy
from temporal_jax.layers.convolution.patches import extract_patches

IMAGE_MODEL = "image_model"
# The output width of each map's stream.
_STREAM_WIDTHS = {"direction": 512, "boundary": 512, "edge": 256}
_HIDDEN_WIDTH = 128
_PATCH_SHAPE = 3, 2, 2
# In standard deviations. Few units are active at a position, so their means act as a histogram.
_THRESHOLD = 1.0
# Gives the class token about the variance of the other features, so that a search weighs both.
_IMAGE_FEATURE_SCALE = 0.4


@dataclasses.dataclass(frozen=True)
class FlowConfig(ConvBackboneConfig):
    """The keys of `flow`, beside `width` and `remat`.

    Attributes:
        flow_size: The height and width to which frames are resized, before flow is estimated.
    """

    flow_size: Annotated[int, Ge(16), MultipleOf(motion_energy.MAP_STRIDE)] = 64


@dataclasses.dataclass(frozen=True)
class FlowDINOv2Config(DINOv2Config, FlowConfig):
    """The keys of `flow_dinov2`: those of `flow` and those of `dinov2`."""


class _Stream(nn.Module):
    """Two layers over small patches of one map, with no padding that would reveal a position."""

    widths: tuple[int, int]
    norm: NormFactory

    @nn.compact
    def __call__(self, energy: Float[Array, "... t h w c"]) -> Float[Array, "... t2 h2 w2 f"]:
        x = jnp.sqrt(energy)
        x = extract_patches(x - x.mean((-4, -3, -2, -1), keepdims=True), _PATCH_SHAPE, (1, 1, 1))
        for index, (width, threshold) in enumerate(zip(self.widths, (0, _THRESHOLD), strict=True)):
            x = nn.Dense(width, use_bias=False, name=f"dense{index}")(x)
            x = nn.relu(self.norm(name=f"norm{index}")(x) - threshold)
        return x


class FlowNetwork(ConvBackbone):
    """Pools local patterns of motion over the clip, and applies a linear `projection`.

    The projection starts as the identity. No layer discards the sign of a motion or its order.
    """

    config: FlowConfig

    def setup(self) -> None:
        stream_class, hidden_width = self.wrap_block(_Stream), self.scale_channels(_HIDDEN_WIDTH)
        self.streams = {
            name: stream_class((hidden_width, self.scale_channels(width)), self.norm)
            for name, width in _STREAM_WIDTHS.items()
        }
        self.pooled_norm, self.output_norm = self.norm(), self.norm()
        shape = (self.count_features(),) * 2
        self.projection = self.param("projection", nn.initializers.zeros, shape)

    @nn.nowrap
    def count_features(self) -> int:
        return sum(map(self.scale_channels, _STREAM_WIDTHS.values()))

    def __call__(self, clips: Float[Array, "... t h w 3"]) -> EncoderOutput:
        energy = self.compute_energy(clips)
        self.sow(GRID_COLLECTION, "grid", jnp.sqrt(motion_energy.split_maps(energy)[0]))
        return self.encode_energy(energy)

    def compute_energy(self, clips: Float[Array, "... t h w 3"]) -> Float[Array, "... 4 h2 w2 20"]:
        if clips.shape[-4] < 2:
            raise ArgumentError("clip.frames", "clip.frames=1, but optical flow needs 2 or more.")

        def compute_clip_energy(clip: jax.Array) -> jax.Array:
            # On a CPU, a reduction over the three channels takes 50 times as long.
            red, green, blue = jnp.unstack(clip.astype(jnp.float32), axis=-1)
            gray = 0.299 * red + 0.587 * green + 0.114 * blue
            if gray.shape[1:] != (size := self.config.flow_size, size):
                matrices = (motion_energy.create_resize_matrix(n, size) for n in gray.shape[1:])
                gray = motion_energy.resample_images(gray, *matrices)
            return motion_energy.compute_motion_energy(gray)

        return jnp.vectorize(compute_clip_energy, signature="(t,h,w,c)->(s,y,x,m)")(clips)

    def encode_energy(self, energy: Float[Array, "... t h w 20"]) -> EncoderOutput:
        feature_map, features = self.pool_energy(energy)
        return EncoderOutput(feature_map, self.output_norm(self.project_features(features)))

    def pool_energy(self, energy: Float[Array, "... t h w 20"]) -> EncoderOutput:
        """Returns the standardized features that the projection takes."""
        inputs = zip(_STREAM_WIDTHS, motion_energy.split_maps(energy), strict=True)
        maps = [self.streams[name](x) for name, x in inputs]
        pooled = jnp.sqrt(jnp.concatenate([global_average_pool(x) for x in maps], -1) + 1e-5)
        return EncoderOutput(jnp.concatenate(maps, -1), self.pooled_norm(pooled))

    def project_features(self, features: Float[Array, "... f"]) -> Float[Array, "... f"]:
        return features + features @ self.projection


class FlowDINOv2(FlowNetwork):
    """Appends DINOv2's class token of the clip's middle frame. DINOv2 is never trained."""

    config: FlowDINOv2Config
    frozen_modules = (IMAGE_MODEL,)

    def setup(self) -> None:
        super().setup()
        self.image_model = DINOv2(self.config)

    def __call__(self, clips: Float[Array, "... t h w 3"]) -> EncoderOutput:
        feature_map, pooled = super().__call__(clips)
        frames = clips[..., clips.shape[-4] // 2, :, :, :].reshape(-1, 1, *clips.shape[-3:])
        if self.is_initializing():  # No variable depends on the size, which training may reduce.
            frames = jnp.zeros((len(frames), 1, self.config.patch_size, self.config.patch_size, 3))
        tokens = _IMAGE_FEATURE_SCALE * self.image_model(frames).pooled
        tokens = tokens.reshape(*pooled.shape[:-1], tokens.shape[-1])
        token_map = jnp.broadcast_to(
            tokens[..., None, None, None, :], (*feature_map.shape[:-1], tokens.shape[-1])
        )
        return EncoderOutput(
            jnp.concatenate([feature_map, token_map], -1), jnp.concatenate([pooled, tokens], -1)
        )
