"""Fine-tuning: supervised training of the encoder and a linear classifier."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated

import flax.linen as nn
import jax
import optax
from annotated_types import Interval

from data_pipelines.views import Adjacent, Views
from temporal_jax.encoders.base import ClipShape, Variables
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Weights
from temporal_jax.methods.video import VideoMethod
from temporal_jax.numeric_types import HalfOpenUnitInterval, NonNegativeFloat

_AUGMENT_STREAM, _DROPOUT_STREAM = range(2)


@dataclasses.dataclass(frozen=True)
class FinetuneConfig:
    """The `finetune` section.

    Attributes:
        dropout: The dropout rate before the classifier.
        label_smoothing: The probability mass that is distributed uniformly over the classes.
        encoder_rate: The encoder's learning-rate multiplier. The classifier's is 1.
        test_clips: The number of clips that a video's prediction averages.
        test_crops: The number of square crops of each test clip.
        frozen: Fits only a linear classifier, by logistic regression on cached features. The other
            keys of this section except `background`, and those of training, are then unused.
        background: With segments, the class of the unlabeled time in their recordings. If empty,
            that time is ignored.
        probe_init: The classifier starts as the linear probe of the pretrained encoder, if there is
            one, so that its first gradients do not distort the features.
    """

    dropout: HalfOpenUnitInterval
    label_smoothing: HalfOpenUnitInterval
    encoder_rate: NonNegativeFloat
    test_clips: Annotated[int, Interval(ge=1, le=100)]
    test_crops: Annotated[int, Interval(ge=1, le=10)]
    frozen: bool = False
    background: str = ""
    probe_init: bool = False


@dataclasses.dataclass(frozen=True)
class Supervised(VideoMethod):
    """Cross-entropy over `class_count` classes, through dropout and one linear layer."""

    recipe: FinetuneConfig
    class_count: int
    combination_order = -1

    @property
    def views(self) -> tuple[Views, ...]:
        return (Adjacent(1),)

    @property
    def rates(self) -> Mapping[str, float]:
        return {"encoder": self.recipe.encoder_rate}

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        return {"classifier": self._create_classifier().init(key, self.blank_features(clip_shape))}

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        config, clips = self.recipe, self.augmented(batch, context.fork(_AUGMENT_STREAM))
        features, batch_stats = self.features(weights, clips, context)
        mask = context.fork(_DROPOUT_STREAM).create_dropout_mask(features.shape, config.dropout)
        logits, _ = weights.train("classifier", self._create_classifier(), (mask * features)[:, 0])
        targets = jax.nn.one_hot(batch.label, self.class_count)
        targets = optax.smooth_labels(targets, config.label_smoothing)
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        metrics = {"train_top1": 100 * (logits.argmax(1) == batch.label).mean()}
        return Outcome(loss, {}, metrics, features, batch_stats)

    def _create_classifier(self) -> nn.Dense:
        # Small initial weights keep the first, uninformative gradients of the encoder small.
        return nn.Dense(self.class_count, kernel_init=nn.initializers.normal(0.01))
