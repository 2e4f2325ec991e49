"""Dense Predictive Coding (Han, Xie and Zisserman, 2019)."""

import dataclasses
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from data_pipelines.views import Adjacent, Views
from temporal_jax.encoders.base import ClipShape, Variables
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Weights
from temporal_jax.methods.video import VideoMethod
from temporal_jax.numeric_types import HalfOpenUnitInterval, PositiveInt

_AUGMENT_STREAM, _DROPOUT_STREAM = range(2)


@dataclasses.dataclass(frozen=True)
class DPCConfig:
    """The `dpc` section.

    Attributes:
        seen_blocks: The number of consecutive context clips that the GRU reads.
        predicted_blocks: The number of following clips that the GRU predicts.
        dropout: The dropout rate of the GRU's state.
    """

    seen_blocks: PositiveInt
    predicted_blocks: PositiveInt
    dropout: HalfOpenUnitInterval


class RecurrentPredictor(nn.Module):
    """A GRU at each position of the feature map. After the context, its input is its prediction."""

    @nn.compact
    def __call__(
        self,
        past: Float[Array, "context b positions c"],
        masks: Float[Array, "steps b positions c"],
    ) -> Float[Array, "predicted b positions c"]:
        """`masks` has the dropout mask of the state at each step."""
        reset_gate, update_gate, candidate_layer, hidden_layer, output_layer = (
            nn.Dense(past.shape[-1], kernel_init=nn.initializers.orthogonal(), name=name)
            for name in ("reset", "update", "candidate", "hidden", "out")
        )
        state, inputs = jnp.zeros_like(past[0]), list(past)
        for step, mask in enumerate(masks):
            x = nn.relu(inputs[step])
            gate_inputs = jnp.concatenate([x, state], -1)
            reset_state = nn.sigmoid(reset_gate(gate_inputs)) * state
            candidate = jnp.tanh(candidate_layer(jnp.concatenate([x, reset_state], -1)))
            state = mask * (state + nn.sigmoid(update_gate(gate_inputs)) * (candidate - state))
            if step + 1 >= len(past):
                inputs.append(output_layer(nn.relu(hidden_layer(state))))
        return jnp.stack(inputs[len(past) :])


class DPC(VideoMethod):
    """Predicts later clips' feature maps, with other videos, times and positions as negatives."""

    recipe: DPCConfig

    @property
    def views(self) -> tuple[Views, ...]:
        return (Adjacent(self.recipe.seen_blocks + self.recipe.predicted_blocks, alike=True),)

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        features = self.blank_features(clip_shape)[None]
        return {"forecaster": RecurrentPredictor().init(key, features, features)}

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        clips = self.augmented(batch, context.fork(_AUGMENT_STREAM))
        (feature_map, _), batch_stats = self.apply_encoder(weights, clips, context)
        row_count, block_count, *_, channel_count = feature_map.shape
        z = feature_map.mean(2, dtype=jnp.float32).reshape(
            row_count, block_count, -1, channel_count
        )
        past, future = jnp.split(z, [self.recipe.seen_blocks], 1)
        dropout_context = context.fork(_DROPOUT_STREAM)
        masks = dropout_context.create_dropout_mask(z[:, 1:].shape, self.recipe.dropout)
        predictions, _ = weights.train(
            "forecaster", RecurrentPredictor(), past.swapaxes(0, 1), masks.swapaxes(0, 1)
        )
        predictions = predictions.swapaxes(0, 1).reshape(-1, channel_count)
        logits = predictions @ context.gather(future.reshape(-1, channel_count)).T
        targets = context.get_global_indices(len(predictions))
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()
        metrics = {"pretext_accuracy": 100 * (logits.argmax(1) == targets).mean()}
        return Outcome(loss, {"prediction": loss}, metrics, z.mean(2), batch_stats)
