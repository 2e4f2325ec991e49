"""RSPNet: relative speed perception (Chen and others, 2021)."""

import dataclasses
from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from data_pipelines.views import Draw, Views
from temporal_jax import losses
from temporal_jax.encoders.base import ClipShape, Variables
from temporal_jax.losses.contrastive import l2_normalize
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Teacher, Weights
from temporal_jax.methods.memory_bank import Bank, is_easy_negative
from temporal_jax.methods.video import VideoMethod
from temporal_jax.numeric_types import NonNegativeFloat, PositiveFloat, PositiveInt, UnitInterval

_HEADS = ("appearance", "motion")


@dataclasses.dataclass(frozen=True)
class RSPNetConfig:
    """The `rspnet` section.

    Attributes:
        embedding_size: The output width of the appearance and motion heads.
        queue_size: The number of keys that are stored as negatives.
        momentum: The momentum of the key encoder.
        temperature: The temperature of the appearance and speed ranking losses.
        margin: The margin of the speed ranking loss, after division by `temperature`.
        motion_weight: The weight of the speed ranking loss.
    """

    embedding_size: PositiveInt
    queue_size: PositiveInt
    momentum: UnitInterval
    temperature: PositiveFloat
    margin: NonNegativeFloat
    motion_weight: NonNegativeFloat


class TwoSpeedSampler:
    """A query clip at stride 1 or 2, and two key clips with one start: one at each stride."""

    looks: Sequence[int] = (0, 1, 1)
    span = 2

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        starts, stride = rng.integers(room - 2 * frames + 1, size=2), rng.integers(1, 3)
        strides = np.array([stride, stride, 3 - stride])
        return Draw(starts[[0, 1, 1], None] + strides[:, None] * np.arange(frames))


class RSPNet(VideoMethod):
    """Trains an appearance head by instance discrimination, and a motion head by speed ranking."""

    recipe: RSPNetConfig

    @property
    def views(self) -> tuple[Views, ...]:
        return (TwoSpeedSampler(),)

    @property
    def teachers(self) -> Mapping[str, Teacher]:
        return {"keys": Teacher(("encoder", *_HEADS), self.recipe.momentum)}

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        head, features = nn.Dense(self.recipe.embedding_size), self.blank_features(clip_shape)
        keys = jax.random.split(key, len(_HEADS))
        return {name: head.init(key, features) for name, key in zip(_HEADS, keys, strict=True)}

    def memory(self, clip_shape: ClipShape) -> PyTree:
        return Bank.empty(self.recipe.queue_size, (self.recipe.embedding_size,), jnp.float32)

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        config, clips = self.recipe, self.augmented(batch, context)
        appearance, motion, batch_stats = self._embed_clips(weights, clips[:, :1], context)
        key_appearance, key_motion, _ = self._embed_clips(teachers["keys"], clips[:, 1:], context)

        mask, no_negatives = is_easy_negative(batch.video, memory.video_indices), appearance[:, :0]
        same_speed_loss, other_speed_loss = (
            losses.info_nce(
                appearance[:, 0],
                key,
                no_negatives,
                config.temperature,
                shared=memory.entries,
                mask=mask,
            )
            for key in key_appearance.swapaxes(0, 1)
        )
        appearance_loss = same_speed_loss + other_speed_loss
        positive_similarity, negative_similarity = (motion * key_motion).sum(2).T
        difference = positive_similarity - negative_similarity
        motion_loss = jax.nn.relu(config.margin - difference / config.temperature).mean()
        return Outcome(
            appearance_loss + config.motion_weight * motion_loss,
            {"appearance": appearance_loss, "motion": motion_loss},
            {"pretext_accuracy": 100 * (positive_similarity > negative_similarity).mean()},
            appearance,
            batch_stats,
            memory.push(context.gather(key_appearance[:, 1]), context.gather(batch.video)),
        )

    def _embed_clips(
        self, weights: Weights, clips: jax.Array, context: Context
    ) -> tuple[Float[Array, "b g d"], Float[Array, "b g d"], dict[str, PyTree]]:
        features, batch_stats = self.features(weights, clips, context)
        head = nn.Dense(self.recipe.embedding_size)
        appearance, motion = (
            l2_normalize(weights.train(name, head, features)[0]) for name in _HEADS
        )
        return appearance, motion, batch_stats
