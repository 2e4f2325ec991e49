"""The source of a user's method and backbone, as a config file."""

import contextlib

from temporal_jax.config import plugins
from temporal_jax.encoders import BACKBONES
from temporal_jax.methods.registry import METHODS

SOURCE = """
from __future__ import annotations

import dataclasses
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
import optax

from temporal_jax import encoders, methods
from temporal_jax_configs import apply_cpu_scale, create_base_config


@dataclasses.dataclass(frozen=True)
class MixerConfig:
    features: int = 8
    pool: tuple[int, ...] = (4, 4)
    mode: Literal["a", "b"] = "a"


class Mixer(nn.Module):
    config: MixerConfig

    @nn.compact
    def __call__(self, clips, train):
        x = nn.avg_pool(clips, (1, *self.config.pool), (1, *self.config.pool))
        x = nn.gelu(nn.LayerNorm()(nn.Dense(self.config.features)(x.reshape(len(x), -1))))
        return nn.Dropout(0.1, deterministic=not train)(x)


@dataclasses.dataclass(frozen=True)
class ArrowConfig:
    weight: float


class Arrow(methods.VideoMethod):
    recipe: ArrowConfig

    @property
    def views(self):
        return (methods.Scattered(1),)

    def networks(self, key, clip_shape):
        return {"head": nn.Dense(1).init(key, self.blank_features(clip_shape))}

    def loss(self, weights, teachers, memory, batch, context):
        clips = self.augmented(batch, context)
        clips = jnp.concatenate([clips, clips[:, :, ::-1]], 1)
        features, batch_stats = self.features(weights, clips, context)
        logits, _ = weights.train("head", nn.Dense(1), features)
        losses = optax.sigmoid_binary_cross_entropy(logits[..., 0], jnp.array([1.0, 0.0]))
        metrics = {"by_direction": losses.mean(0), "context_step": context.step}
        total = self.recipe.weight * losses.mean()
        return methods.Outcome(total, {}, metrics, features, batch_stats)


encoders.register_backbone("mixer", MixerConfig, Mixer)
methods.register("arrow", Arrow)


def get_config():
    config = apply_cpu_scale(create_base_config())
    config.arrow = {"weight": 1.0}
    config.encoder.name = "mixer"
    config.clip.update(frames=2, size=16)
    config.train.update(steps=2, batch_size=4, log_every=1, validate_every=0)
    return config
"""


def unregister_user_code():
    METHODS.pop("arrow", None)
    BACKBONES.pop("mixer", None)
    plugins.executed_files.clear()
    plugins.backbone_files.clear()


@contextlib.contextmanager
def write_config_file(file, source=SOURCE):
    """Yields the path of a config file. Exiting removes what that has registered."""
    file.write_text(source)
    try:
        yield file
    finally:
        unregister_user_code()
