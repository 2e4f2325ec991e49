"""BYOL over several clips of a video (Feichtenhofer, Fan, Xiong, Girshick and He, 2021)."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated

import jax
import jax.numpy as jnp
from annotated_types import Interval
from jaxtyping import Array, Float

from data_pipelines.views import Scattered, Views
from temporal_jax.encoders.base import ClipShape, Variables
from temporal_jax.layers.mlp import MLP
from temporal_jax.losses.contrastive import l2_normalize
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Teacher, Weights
from temporal_jax.methods.video import VideoMethod
from temporal_jax.numeric_types import PositiveFloat, PositiveInt, UnitInterval


@dataclasses.dataclass(frozen=True)
class BYOLConfig:
    """The `byol` section.

    Attributes:
        clips: The number of clips from each video, the paper's rho.
        hidden_size: The hidden width of the projector and the predictor.
        embedding_size: The output width of the projector and the predictor.
        momentum: The initial momentum of the target network, which rises to 1.
        temperature: The divisor of the cosine similarity.
        predictor_rate: The predictor's learning-rate multiplier.
    """

    clips: Annotated[int, Interval(ge=2, le=64)]
    hidden_size: PositiveInt
    embedding_size: PositiveInt
    momentum: UnitInterval
    temperature: PositiveFloat
    predictor_rate: PositiveFloat


class BYOL(VideoMethod):
    """Each clip predicts the target network's embeddings of its video's other clips."""

    recipe: BYOLConfig

    @property
    def views(self) -> tuple[Views, ...]:
        return (Scattered(self.recipe.clips),)

    @property
    def teachers(self) -> Mapping[str, Teacher]:
        target = Teacher(("encoder", "projector"), self.recipe.momentum, cosine_schedule=True)
        return {"target": target}

    @property
    def rates(self) -> Mapping[str, float]:
        return {"predictor": self.recipe.predictor_rate}

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        keys, head = jax.random.split(key), self._create_head(False)
        return {
            "projector": head.init(keys[0], self.blank_features(clip_shape)),
            "predictor": head.init(keys[1], jnp.zeros((1, 1, self.recipe.embedding_size))),
        }

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        clips = self.augmented(batch, context)
        z, batch_stats = self._project_clips(weights, clips, context)
        predictor = self._create_head(True, context.axis_name)
        predictions, predictor_stats = weights.train("predictor", predictor, z)
        targets = l2_normalize(self._project_clips(teachers["target"], clips, context)[0])
        mean_other_targets = (targets.sum(1, keepdims=True) - targets) / (self.recipe.clips - 1)
        similarities = (l2_normalize(predictions) * mean_other_targets).sum(2)
        loss = -similarities.sum(1).mean() / self.recipe.temperature
        terms, metrics = {"bootstrap": loss}, {"cosine": similarities.mean()}
        return Outcome(loss, terms, metrics, l2_normalize(z), batch_stats | predictor_stats)

    def _project_clips(
        self, weights: Weights, clips: jax.Array, context: Context
    ) -> tuple[Float[Array, "b g d"], dict[str, PyTree]]:
        features, batch_stats = self.features(weights, clips, context)
        projector = self._create_head(True, context.axis_name)
        z, head_stats = weights.train("projector", projector, features)
        return z, batch_stats | head_stats

    def _create_head(self, train: bool, axis_name: str | None = None) -> MLP:
        widths = self.recipe.hidden_size, self.recipe.embedding_size
        return MLP(widths, self.encoder.norm_layer(train, axis_name))
