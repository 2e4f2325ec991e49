"""S3D-G: Inception with separable, gated convolutions (Xie, Sun, Huang, Tu and Murphy, 2018)."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from temporal_jax.encoders.backbone import ConvBackbone
from temporal_jax.encoders.base import NormFactory
from temporal_jax.layers.convolution.conv import ConvUnit
from temporal_jax.layers.pool import max_pool3d

_POINTWISE = (1, 1, 1)
# For each stage: its pooling window and strides, and the channel counts of its Inception blocks.
_STAGES = (
    (((1, 3, 3), (1, 2, 2)), [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)]),
    (
        ((3, 3, 3), (2, 2, 2)),
        [
            (192, 96, 208, 16, 48, 64),
            (160, 112, 224, 24, 64, 64),
            (128, 128, 256, 24, 64, 64),
            (112, 144, 288, 32, 64, 64),
            (256, 160, 320, 32, 128, 128),
        ],
    ),
    (((2, 2, 2), (2, 2, 2)), [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)]),
)


class SeparableConv(nn.Module):
    """A spatial and a temporal convolution. The clip's mean then gates each channel."""

    features: int
    size: int
    stride: int
    norm: NormFactory

    @nn.compact
    def __call__(self, x: Float[Array, "... t h w c"]) -> Float[Array, "... t2 h2 w2 o"]:
        size, strides = self.size, (self.stride, self.stride, self.stride)
        x = ConvUnit(self.features, (1, size, size), self.norm, strides, name="space")(x)
        x = ConvUnit(self.features, (size, 1, 1), self.norm, name="time")(x)
        channel_means = x.mean((-4, -3, -2), dtype=jnp.float32, keepdims=True)
        return x * nn.sigmoid(nn.Dense(self.features, name="gate")(channel_means)).astype(x.dtype)


class InceptionBlock(nn.Module):
    """Concatenates a pointwise branch, two bottleneck branches and a max-pooling branch."""

    widths: tuple[int, ...]
    norm: NormFactory

    @nn.compact
    def __call__(self, x: Float[Array, "... c"]) -> Float[Array, "... o"]:
        pointwise_width, *bottlenecks, pooling_width = self.widths
        branches = [ConvUnit(pointwise_width, _POINTWISE, self.norm, name="plain")(x)]
        for index, (reduced_width, width) in enumerate([bottlenecks[:2], bottlenecks[2:]]):
            y = ConvUnit(reduced_width, _POINTWISE, self.norm, name=f"narrow{index}")(x)
            branches.append(SeparableConv(width, 3, 1, self.norm, name=f"separable{index}")(y))
        y = max_pool3d(x, (3, 3, 3), _POINTWISE)
        branches.append(ConvUnit(pooling_width, _POINTWISE, self.norm, name="pooled")(y))
        return jnp.concatenate(branches, -1)


class S3DG(ConvBackbone):
    """The S3D-G backbone. Its stem also halves the frame count."""

    @nn.compact
    def __call__(self, x: Float[Array, "... t h w 3"]) -> Float[Array, "... t2 h2 w2 f"]:
        separable, inception = self.wrap_block(SeparableConv), self.wrap_block(InceptionBlock)
        x = separable(self.scale_channels(64), 7, 2, self.norm, name="stem0")(x)
        x = max_pool3d(x, (1, 3, 3), (1, 2, 2))
        x = ConvUnit(self.scale_channels(64), _POINTWISE, self.norm, name="stem1")(x)
        x = separable(self.scale_channels(192), 3, 1, self.norm, name="stem2")(x)
        for stage, (pooling, block_widths) in enumerate(_STAGES):
            x = max_pool3d(x, *pooling)
            for block_index, base_widths in enumerate(block_widths):
                widths = tuple(map(self.scale_channels, base_widths))
                x = inception(widths, self.norm, name=f"stage{stage}_block{block_index}")(x)
            self.record_stage(stage + 1, x)  # The stem counts as a stage.
        return x
