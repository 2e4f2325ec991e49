"""Cycle Encoding Prediction as its authors' released code trains it (youshyee/CEP)."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from data_pipelines.views import Draw, Views
from temporal_jax.encoders.base import ClipShape, Variables
from temporal_jax.layers.mlp import MLP
from temporal_jax.layers.norm import TemporalGroupNorm
from temporal_jax.losses import cycle
from temporal_jax.losses.contrastive import compute_candidate_logits, l2_normalize
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Teacher, Weights
from temporal_jax.methods.memory_bank import Bank, is_easy_negative
from temporal_jax.methods.video import VideoMethod
from temporal_jax.numeric_types import NonNegativeFloat, PositiveFloat, PositiveInt, UnitInterval

_HEADS = ("instance_head", "cycle_head")
_PREDICTORS = ("forward", "backward")
# The key clip follows the triplet.
_KEY_INDEX = 3


@dataclasses.dataclass(frozen=True)
class CEPAuthorsConfig:
    """The `cep_authors` section.

    Attributes:
        embedding_size: The output width of both heads and both predictors.
        hidden_size: The hidden width of the predictors. That of the heads is the backbone's width.
        queue_size: The number of keys that are stored as negatives.
        momentum: The momentum of the teacher.
        temperature: The temperature of the instance discrimination loss.
        instance_weight: The weight of the instance discrimination loss.
        prediction_weight: The weight of the prediction loss.
        cycle_weight: The weight of the cycle loss.
    """

    embedding_size: PositiveInt
    hidden_size: PositiveInt
    queue_size: PositiveInt
    momentum: UnitInterval
    temperature: PositiveFloat
    instance_weight: NonNegativeFloat
    prediction_weight: NonNegativeFloat
    cycle_weight: NonNegativeFloat

    def __post_init__(self) -> None:
        if not (self.instance_weight or self.prediction_weight or self.cycle_weight):
            raise ValueError("instance_weight, prediction_weight and cycle_weight are all 0")


class TripletAndKeySampler:
    """Three consecutive clips with one augmentation, and a key clip of random frames among them."""

    looks: Sequence[int] = (0, 0, 0, 1)
    span = 3

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        indices = np.arange(self.span * frames)
        key_indices = np.sort(rng.choice(indices, frames, replace=False))
        return Draw(np.vstack([indices.reshape(self.span, frames), key_indices]))


class CEPAuthors(VideoMethod):
    """Trains one head by instance discrimination, and another to predict a teacher's embeddings."""

    recipe: CEPAuthorsConfig

    @property
    def views(self) -> tuple[Views, ...]:
        return (TripletAndKeySampler(),)

    @property
    def teachers(self) -> Mapping[str, Teacher]:
        return {"target": Teacher(("encoder", *_HEADS), self.recipe.momentum)}

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        features, keys = self.blank_features(clip_shape), iter(jax.random.split(key, 4))
        z = jnp.zeros((1, 1, self.recipe.embedding_size))
        heads = self._create_heads(features.shape[-1])
        networks = {name: head.init(next(keys), features) for name, head in heads.items()}
        return networks | {n: self._create_predictor().init(next(keys), z) for n in _PREDICTORS}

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
        queries, z, batch_stats = self._embed_clips(weights, clips[:, :_KEY_INDEX], context)
        teacher_queries, teacher_z, _ = self._embed_clips(teachers["target"], clips, context)
        keys, targets = teacher_queries[:, _KEY_INDEX], teacher_z.swapaxes(0, 1)

        predictor = self._create_predictor(context.axis_name)
        forward, backward = (
            functools.partial(_apply_module, predictor, weights.variables(name))
            for name in _PREDICTORS
        )
        predictions, ends = cycle.predict_cycles(
            jnp.unstack(z, axis=1), forward, backward, grouped=True
        )
        mask = is_easy_negative(batch.video, memory.video_indices)
        terms = {
            "instance": self._compute_instance_loss(queries, keys, memory.entries, mask),
            "prediction": _compute_cosine_loss(predictions, targets[cycle.MIDPOINT_INDICES,]),
            "cycle": _compute_cosine_loss(ends, targets[cycle.START_INDICES,]),
        }
        total = (
            config.instance_weight * terms["instance"]
            + config.prediction_weight * terms["prediction"]
            + config.cycle_weight * terms["cycle"]
        )
        predicted_future, predicted_past = predictions[:2]  # The two cycles from the present.
        accuracy = cycle.compute_direction_accuracy(
            predicted_past, predicted_future, targets[cycle.PAST], targets[cycle.FUTURE]
        )
        memory = memory.push(context.gather(keys), context.gather(batch.video))
        return Outcome(total, terms, {"direction_accuracy": accuracy}, queries, batch_stats, memory)

    def _compute_instance_loss(
        self,
        queries: Float[Array, "b 3 d"],
        keys: Float[Array, "b d"],
        queue: Float[Array, "n d"],
        mask: Bool[Array, "b n"],
    ) -> jax.Array:
        """Sums the cross-entropies of three positives in one softmax over all 3 x (1 + n) pairs."""

        def compute_logits(query: jax.Array) -> jax.Array:
            return compute_candidate_logits(
                query, keys, queries[:, :0], self.recipe.temperature, shared=queue, mask=mask
            )

        logits = jax.vmap(compute_logits, 1, 1)(queries)
        return -jax.nn.log_softmax(logits, (1, 2))[..., 0].sum(1).mean()

    def _embed_clips(
        self, weights: Weights, clips: jax.Array, context: Context
    ) -> tuple[Float[Array, "b g d"], Float[Array, "b g d"], dict[str, PyTree]]:
        """Returns the embeddings of the instance head and of the cycle head."""
        features, batch_stats = self.features(weights, clips, context)
        queries, z = (
            l2_normalize(_apply_module(head, weights.variables(name), features))
            for name, head in self._create_heads(features.shape[-1]).items()
        )
        return queries, z, batch_stats

    def _create_heads(self, feature_count: int) -> dict[str, MLP]:
        widths = feature_count, self.recipe.embedding_size
        layer_norm = functools.partial(nn.LayerNorm, epsilon=1e-5)
        heads = MLP(widths), MLP(widths, layer_norm, bias_before_norm=True)
        return dict(zip(_HEADS, heads, strict=True))

    def _create_predictor(self, axis_name: str | None = None) -> MLP:
        # Each group is a separate call in the authors' code, so it has its own statistics.
        norm = functools.partial(TemporalGroupNorm, True, axis_name)
        return MLP((self.recipe.hidden_size, self.recipe.embedding_size), norm)


def _apply_module(module: nn.Module, variables: Variables, x: jax.Array) -> jax.Array:
    return jnp.asarray(module.apply(variables, x))


def _compute_cosine_loss(
    predictions: Float[Array, "6 b d"], unit_targets: Float[Array, "6 b d"]
) -> jax.Array:
    """Returns the mean of 2 - 2 cos."""
    return 2 - 2 * (l2_normalize(predictions) * unit_targets).sum(-1).mean()
