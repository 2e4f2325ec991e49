"""The base class of the built-in convolutional backbones."""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax

from temporal_jax.encoders.base import NormFactory
from temporal_jax.numeric_types import PositiveFloat

GRID_COLLECTION = "intermediates"
# Later stages of most backbones have a single frame.
_GRID_STAGE = 1


@dataclasses.dataclass(frozen=True)
class ConvBackboneConfig:
    """The keys that the convolutional backbones add to the `encoder` section.

    Attributes:
        width: Multiplies the channel count of every layer.
        remat: Recomputes each block's activations in the backward pass, to save memory.
    """

    width: PositiveFloat = 1.0
    remat: bool = False


class ConvBackbone(nn.Module):
    """Maps `[..., time, height, width, 3]` to a feature map, keeping any group axis.

    A backbone with its own pooling returns an `EncoderOutput`.
    """

    config: ConvBackboneConfig
    norm: NormFactory

    @nn.nowrap
    def scale_channels(self, channel_count: int) -> int:
        return max(1, round(self.config.width * channel_count))

    @nn.nowrap
    def record_stage(self, stage: int, feature_map: jax.Array) -> None:
        """Keeps the map that grid pooling uses, given each of the four stages' outputs."""
        if stage == _GRID_STAGE:
            self.sow(GRID_COLLECTION, "grid", feature_map)

    @nn.nowrap
    def wrap_block(self, block_class: type[nn.Module]) -> Callable[..., nn.Module]:
        return nn.remat(block_class) if self.config.remat else block_class
