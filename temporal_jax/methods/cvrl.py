"""Contrastive Video Representation Learning (Qian and others, 2021)."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from data_pipelines.views import Draw, Views
from temporal_jax.encoders.base import ClipShape, Variables
from temporal_jax.layers.mlp import MLP
from temporal_jax.losses.contrastive import compute_candidate_logits, l2_normalize
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Weights
from temporal_jax.methods.memory_bank import is_easy_negative
from temporal_jax.methods.video import VideoMethod
from temporal_jax.numeric_types import NonNegativeInt, PositiveFloat, PositiveInt, UnitInterval


@dataclasses.dataclass(frozen=True)
class CVRLConfig:
    """The `cvrl` section.

    Attributes:
        hidden_size: The hidden width of the projection head.
        hidden_layers: The number of hidden layers of the projection head.
        embedding_size: The output width of the projection head.
        temperature: The InfoNCE temperature.
        second_blur: Replaces `augment.blur` for the second clip.
        second_solarise: Replaces `augment.solarise` for the second clip.
    """

    hidden_size: PositiveInt
    hidden_layers: NonNegativeInt
    embedding_size: PositiveInt
    temperature: PositiveFloat
    second_blur: UnitInterval
    second_solarise: UnitInterval


class NearbyPairSampler:
    """Two clips in random order. The probability of a gap decreases linearly with its size."""

    looks: Sequence[int] = (0, 1)
    span = 1

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        gap = int(rng.triangular(0, 0, room - frames + 1))
        return Draw(rng.permutation([0, gap])[:, None] + np.arange(frames))


class CVRL(VideoMethod):
    """InfoNCE between a video's two clips, with the clips of all other videos as negatives."""

    recipe: CVRLConfig

    @property
    def views(self) -> tuple[Views, ...]:
        return (NearbyPairSampler(),)

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        return {"head": self._create_head(False).init(key, self.blank_features(clip_shape))}

    def augmented(self, batch: Batch, context: Context) -> Float[Array, "b 2 t h w 3"]:
        config, row_count = self.recipe, len(batch.video)
        second_augment = dataclasses.replace(
            self.augment, blur=config.second_blur, solarise=config.second_solarise
        )
        clips = [
            augment(context.fork(index).keys(row_count), batch.clips[:, index, None])
            for index, augment in enumerate([self.augment, second_augment])
        ]
        return jnp.concatenate(clips, 1)

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        features, batch_stats = self.features(weights, self.augmented(batch, context), context)
        z, head_stats = weights.train("head", self._create_head(True, context.axis_name), features)
        z, video_indices = l2_normalize(z), jnp.repeat(batch.video, 2)
        anchors, positives = (x.reshape(len(video_indices), -1) for x in (z, z[:, ::-1]))
        logits = compute_candidate_logits(
            anchors,
            positives,
            anchors[:, None][:, :0],  # There are no hard negatives.
            self.recipe.temperature,
            shared=context.gather(anchors),
            mask=is_easy_negative(video_indices, context.gather(video_indices)),
        )
        loss = -2 * jax.nn.log_softmax(logits)[:, 0].mean()  # The sum of both directions.
        metrics = {"pretext_accuracy": 100 * (logits.argmax(1) == 0).mean()}
        return Outcome(loss, {"instance": loss}, metrics, z, batch_stats | head_stats)

    def _create_head(self, train: bool, axis_name: str | None = None) -> MLP:
        config = self.recipe
        widths = (config.hidden_size,) * config.hidden_layers + (config.embedding_size,)
        return MLP(widths, self.encoder.norm_layer(train, axis_name))
