"""3D-ResNets (Hara, Kataoka and Satoh, 2017), and R(2+1)D (Tran and others, 2018)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from temporal_jax.encoders.backbone import ConvBackbone, ConvBackboneConfig
from temporal_jax.encoders.base import NormFactory
from temporal_jax.layers.convolution.conv import Conv
from temporal_jax.layers.convolution.fused_stem import apply_pooled_stem
from temporal_jax.layers.convolution.patches import Shape3D

_POINTWISE = (1, 1, 1)


class FactorizedConv(nn.Module):
    """A spatial convolution, then a temporal one, with the parameter count of the 3D one."""

    features: int
    size: Shape3D
    strides: Shape3D
    norm: NormFactory

    @nn.compact
    def __call__(self, x: Float[Array, "... t h w c"]) -> Float[Array, "... t2 h2 w2 o"]:
        time_size, spatial_fan_in = self.size[0], self.size[1] * self.size[2] * x.shape[-1]
        parameter_count = time_size * spatial_fan_in * self.features
        hidden_features = max(1, parameter_count // (spatial_fan_in + time_size * self.features))
        x = Conv(hidden_features, (1, *self.size[1:]), (1, *self.strides[1:]), name="space")(x)
        x = nn.relu(self.norm(name="norm")(x))
        return Conv(self.features, (time_size, 1, 1), (self.strides[0], 1, 1), name="time")(x)


class ResidualBlock(nn.Module):
    """Convolutions around a shortcut, which is projected where the shape changes.

    Attributes:
        layers: The channel count, kernel size and strides of each convolution.
        strides: The strides of the shortcut, which equal the product of the layers' strides.
    """

    layers: tuple[tuple[int, Shape3D, Shape3D], ...]
    strides: Shape3D
    conv: Callable[..., nn.Module]
    norm: NormFactory
    final_relu: bool

    @nn.compact
    def __call__(self, x: Float[Array, "... t h w c"]) -> Float[Array, "... t2 h2 w2 o"]:
        y = x
        for index, layer in enumerate(self.layers, 1):
            y = self.conv(*layer, name=f"conv{index}")(nn.relu(y) if index > 1 else y)
            y = self.norm(name=f"norm{index}")(y)
        if self.strides != _POINTWISE or y.shape[-1] != x.shape[-1]:
            x = self.conv(y.shape[-1], _POINTWISE, self.strides, name="shortcut_conv")(x)
            x = self.norm(name="shortcut_norm")(x)
        return nn.relu(x + y) if self.final_relu else x + y


@dataclasses.dataclass(frozen=True)
class ResNetLayout:
    """A stem and four stages, of which the last three halve height and width.

    The defaults give 3D-ResNet-18.

    Attributes:
        block_type: `basic` has two convolutions. `bottleneck` has three, of which the second is
            temporal. `slow` has three, of which the first is temporal.
        widths, blocks: The channel count and the number of residual blocks of each stage.
        pool_size: The max-pooling window after the stem. Each axis with a size over 1 is halved.
        time_sizes, time_strides: The temporal kernel size and stride of each stage.
        factorized: Splits every convolution into a spatial and a temporal one.
        final_relu: False omits the last ReLU.
    """

    block_type: Literal["basic", "bottleneck", "slow"] = "basic"
    widths: tuple[int, ...] = (64, 128, 256, 512)
    blocks: tuple[int, ...] = (2, 2, 2, 2)
    stem_size: Shape3D = (7, 7, 7)
    stem_strides: Shape3D = (1, 2, 2)
    pool_size: Shape3D = (3, 3, 3)
    time_sizes: tuple[int, ...] = (3, 3, 3, 3)
    time_strides: tuple[int, ...] = (1, 2, 2, 2)
    factorized: bool = False
    final_relu: bool = True

    def apply_stem(self, backbone: ConvBackbone, x: jax.Array, prefix: str = "") -> jax.Array:
        """Adds the stem's layers to `backbone`, and applies them."""
        shape = backbone.scale_channels(self.widths[0]), self.stem_size, self.stem_strides
        conv: Any = self._get_conv_class(backbone)(*shape, name=f"{prefix}stem_conv")
        norm: Any = backbone.norm(name=f"{prefix}stem_norm")
        if self.pool_size == _POINTWISE:
            return nn.relu(norm(conv(x)))
        x = apply_pooled_stem(x, conv, norm, self.pool_size, (min(2, self.pool_size[0]), 2, 2))
        # The ReLU after the pooling gives the same result on fewer values.
        return nn.relu(x)

    def apply_stage(
        self, backbone: ConvBackbone, x: jax.Array, stage: int, prefix: str = ""
    ) -> jax.Array:
        """Adds a stage's layers to `backbone`, and applies them."""
        width, time_size = backbone.scale_channels(self.widths[stage]), self.time_sizes[stage]
        block_class, conv_class = backbone.wrap_block(ResidualBlock), self._get_conv_class(backbone)
        size, expansion = (time_size, 3, 3), (4 * width, _POINTWISE, _POINTWISE)
        for block_index in range(self.blocks[stage]):
            strides = (self.time_strides[stage], 2, 2) if stage and not block_index else _POINTWISE
            layers = {
                "basic": ((width, size, strides), (width, size, _POINTWISE)),
                "bottleneck": ((width, _POINTWISE, _POINTWISE), (width, size, strides), expansion),
                "slow": (
                    (width, (time_size, 1, 1), _POINTWISE),
                    (width, (1, 3, 3), strides),
                    expansion,
                ),
            }[self.block_type]
            final_relu = self.final_relu or (stage, block_index + 1) != (3, self.blocks[3])
            name = f"{prefix}stage{stage}_block{block_index}"
            x = block_class(layers, strides, conv_class, backbone.norm, final_relu, name=name)(x)
        return x

    def _get_conv_class(self, backbone: ConvBackbone) -> Callable[..., nn.Module]:
        return functools.partial(FactorizedConv, norm=backbone.norm) if self.factorized else Conv


SLOW = ResNetLayout(
    "slow",
    blocks=(3, 4, 6, 3),
    stem_size=(1, 7, 7),
    pool_size=(1, 3, 3),
    time_sizes=(1, 1, 3, 3),
    time_strides=(1, 1, 1, 1),
)
_2D3D_LAYOUT = dataclasses.replace(
    SLOW,
    block_type="basic",
    widths=(64, 128, 256, 256),
    time_strides=(1, 1, 2, 2),
    final_relu=False,
)
_FRAMEWISE = dataclasses.replace(SLOW, time_sizes=(1, 1, 1, 1))
LAYOUTS = {
    "resnet18": ResNetLayout(),
    "resnet34": ResNetLayout(blocks=(3, 4, 6, 3)),
    "resnet50": ResNetLayout("bottleneck", blocks=(3, 4, 6, 3)),
    "r2plus1d": ResNetLayout(
        blocks=(1, 1, 1, 1), stem_size=(3, 7, 7), pool_size=_POINTWISE, factorized=True
    ),
    "resnet_narrow": ResNetLayout(
        widths=(32, 64, 128, 256),
        blocks=(1, 1, 1, 1),
        stem_size=(3, 7, 7),
        stem_strides=(1, 4, 4),
    ),
    "resnet18_2d3d": dataclasses.replace(_2D3D_LAYOUT, blocks=(2, 2, 2, 2)),
    "resnet34_2d3d": _2D3D_LAYOUT,
    "resnet18_2d": dataclasses.replace(_FRAMEWISE, block_type="basic", blocks=(2, 2, 2, 2)),
    "resnet50_2d": _FRAMEWISE,
    "slow50": SLOW,
    "slow50_strided": dataclasses.replace(SLOW, stem_size=(5, 7, 7), stem_strides=(2, 2, 2)),
}


class ResNet(ConvBackbone):
    """A ResNet backbone."""

    layout: ResNetLayout

    @nn.compact
    def __call__(self, x: Float[Array, "... t h w 3"]) -> Float[Array, "... t2 h2 w2 f"]:
        x = self.layout.apply_stem(self, x)
        for stage in range(4):
            x = self.layout.apply_stage(self, x, stage)
            self.record_stage(stage, x)
        return x


@dataclasses.dataclass(frozen=True)
class ResNetFactory:
    """Unlike a `functools.partial`, it equals its pickled copy, so a worker compiles it once."""

    layout: ResNetLayout
    module_class = ResNet

    def __call__(self, config: ConvBackboneConfig, norm: NormFactory) -> ResNet:
        return ResNet(config, norm, self.layout)
