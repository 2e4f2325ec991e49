"""Flax modules of the kinds that users register as backbones."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from temporal_jax.encoders import BACKBONES, EncoderOutput, create_encoder, register_backbone
from temporal_jax.layers.convolution.conv import Conv


@dataclasses.dataclass(frozen=True)
class BackboneConfig:
    features: int = 6


class Backbone(nn.Module):
    config: BackboneConfig


def split_frames(clips):
    """Returns `[batch, time, values]`, from every fourth row and column."""
    return clips[:, :, ::4, ::4].reshape(*clips.shape[:2], -1)


class LayerNormBackbone(Backbone):
    """Returns `[batch, features]`, and has no mode parameter."""

    @nn.compact
    def __call__(self, clips):
        return nn.LayerNorm()(nn.Dense(self.config.features)(split_frames(clips).mean(1)))


class DropoutBackbone(Backbone):
    """Returns `[batch, time, features]`."""

    @nn.compact
    def __call__(self, clips, *, train):
        x = nn.Dense(self.config.features)(split_frames(clips))
        return nn.Dropout(0.5, deterministic=not train)(x)


class AttentionBackbone(Backbone):
    """Returns an `EncoderOutput` whose pooled features are a class token."""

    @nn.compact
    def __call__(self, clips, deterministic):
        x = nn.Dense(self.config.features)(split_frames(clips))
        token = self.param("class_token", nn.initializers.normal(), (1, 1, self.config.features))
        x = jnp.concatenate([jnp.tile(token, (x.shape[0], 1, 1)), x], 1)
        attention = nn.MultiHeadDotProductAttention(2, dropout_rate=0.1)
        x += attention(nn.LayerNorm()(x), deterministic=deterministic)
        return EncoderOutput(x[:, 1:], x[:, 0])


class BatchNormBackbone(Backbone):
    """Returns `[batch, time, height, width, features]`."""

    @nn.compact
    def __call__(self, clips, training):
        x = nn.Dense(self.config.features, use_bias=False, name="dense")(clips[:, :, ::8, ::8])
        x = nn.BatchNorm(use_running_average=not training, name="norm")(x)
        return nn.Dropout(0.2, deterministic=not training)(nn.relu(x))


class FactoryNormBackbone(Backbone):
    norm: Callable[..., nn.Module]

    @nn.compact
    def __call__(self, clips):
        return self.norm(name="norm")(clips)


class MergedTimeBackbone(Backbone):
    """An image network, which merges time into the batch."""

    norm: Callable[..., nn.Module]

    @nn.compact
    def __call__(self, clips):
        return self.norm(name="norm")(clips.reshape(-1, *clips.shape[2:])).reshape(clips.shape)


class LibraryConvBackbone(Backbone):
    @nn.compact
    def __call__(self, clips):
        x = nn.relu(Conv(self.config.features, (3, 3, 3), (1, 4, 4))(clips))
        return Conv(self.config.features, (1, 3, 3))(x)


class SetupBackbone(Backbone):
    norm: Callable[..., nn.Module]

    def setup(self):
        self.dense = nn.Dense(self.config.features, use_bias=False)
        self.frame_norm, self.dropout = self.norm(), nn.Dropout(0.1)

    def __call__(self, clips, is_training):
        return self.dropout(self.frame_norm(self.dense(split_frames(clips))), not is_training)


class DtypeBackbone(Backbone):
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, clips):
        return nn.Conv(self.config.features, (1, 8, 8), (1, 8, 8), dtype=self.dtype)(clips)


class StaticBatchBackbone(Backbone):
    """Calls `len`, which a symbolic batch size does not support."""

    @nn.compact
    def __call__(self, clips):
        x = Conv(4, (1, 3, 3), (1, 4, 4))(clips)
        x = nn.max_pool(nn.Conv(4, (3, 3))(x), (2, 2), (2, 2)).reshape(len(clips), -1, 4)
        x = nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), deterministic=True)
        return nn.Dense(self.config.features)(x.reshape(len(clips), -1))


def create_sequential(config):
    return nn.Sequential([split_frames, nn.Dense(config.features), nn.tanh])


FACTORIES = {
    "layer_norm": LayerNormBackbone,
    "dropout": DropoutBackbone,
    "attention": AttentionBackbone,
    "batch_norm": BatchNormBackbone,
    "factory_norm": FactoryNormBackbone,
    "merged_time": MergedTimeBackbone,
    "library_conv": LibraryConvBackbone,
    "setup": SetupBackbone,
    "bfloat16": DtypeBackbone,
    "static_batch": StaticBatchBackbone,
    "sequential": create_sequential,
}


@contextlib.contextmanager
def register_temporarily(factory, config_class=BackboneConfig):
    """Registers `factory` as `custom`."""
    register_backbone("custom", config_class, factory)
    try:
        yield
    finally:
        BACKBONES.pop("custom", None)


def create_custom_encoder(factory, **values):
    with register_temporarily(factory):
        return create_encoder("custom", **values)


def get_backbone_overrides(name):
    dtype = "bfloat16" if name == "bfloat16" else "float32"
    return {"encoder__name": "custom", "encoder__width": 1.0, "encoder__dtype": dtype}
