"""Coherence of a clip's features under interference from other clips, for the flow backbones."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from data_pipelines.errors import UserError
from data_pipelines.views import Adjacent, Views
from temporal_jax.encoders.base import ClipShape, Variables
from temporal_jax.encoders.flow import FlowConfig, FlowNetwork
from temporal_jax.layers.mlp import MLP
from temporal_jax.losses import routed_cycle
from temporal_jax.losses.contrastive import l2_normalize
from temporal_jax.losses.cycle import FUTURE, PAST, compute_direction_accuracy
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Weights
from temporal_jax.methods.video import VideoMethod
from temporal_jax.numeric_types import NonNegativeFloat, PositiveFloat, UnitInterval

_AUGMENT_STREAM, _MIXING_STREAM = range(2)
_HEAD_WIDTHS = 256, 128


@dataclasses.dataclass(frozen=True)
class CoherenceConfig:
    """The `coherence` section.

    Attributes:
        mixing: Each view of a clip adds another clip's motion energy, times a random factor from 0
            to this.
        retention: The fraction of the views' difference that the projection aims to keep, which is
            the least gain of any direction. With 0, the strongest signals end below the noise.
        identity_weight: The weight of the squared distance of the projection from the identity.
        temporal_weight: The weight of the coherence of consecutive clips.
        prediction_weight: The weight of CEP's prediction of the next and the previous clip.
        cycle_weight: The weight of a cycle loss whose hops land on the batch's clips.
        temperature: The softmax temperature of those two losses.
    """

    mixing: PositiveFloat
    retention: UnitInterval
    identity_weight: PositiveFloat
    temporal_weight: NonNegativeFloat
    prediction_weight: NonNegativeFloat
    cycle_weight: NonNegativeFloat
    temperature: PositiveFloat

    @property
    def has_predictors(self) -> bool:
        return bool(self.prediction_weight or self.cycle_weight)


class Coherence(VideoMethod):
    """Trains the backbone's projection to shrink the directions in which two views differ.

    The projection is held near the identity, which prevents collapse and discards no information.
    Only the prediction and cycle losses train the layers below it.
    """

    recipe: CoherenceConfig

    @property
    def views(self) -> tuple[Views, ...]:
        needs_triplets = self.recipe.has_predictors or self.recipe.temporal_weight
        return (Adjacent(3 if needs_triplets else 1, alike=True),)

    def get_training_size(self, size: int) -> int:
        return min(size, self.encoder.backbone_config.flow_size)

    def check_clip_shape(self, clip_shape: ClipShape) -> None:
        if not isinstance(self.encoder.backbone_config, FlowConfig):
            raise UserError(
                f"The coherence method needs encoder.name=flow or flow_dinov2, but it is"
                f" {self.encoder.name!r}. Use a preset such as cep_small for that backbone."
            )

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        if not self.recipe.has_predictors:
            return {}
        feature_count = self.encoder.create_module(train=False).count_features()
        sizes = {"head": feature_count, "forward": _HEAD_WIDTHS[1], "backward": _HEAD_WIDTHS[1]}
        return {
            name: self._create_mlp(False).init(network_key, jnp.zeros((1, 1, size)))
            for (name, size), network_key in zip(
                sizes.items(), jax.random.split(key, 3), strict=True
            )
        }

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        config, variables = self.recipe, weights.variables("encoder")
        inference_module = self.encoder.create_module(train=False)
        apply_inference: Any = functools.partial(inference_module.apply, variables)
        clips = self.encoder.preprocess_clips(self.augmented(batch, context.fork(_AUGMENT_STREAM)))
        energy = apply_inference(clips, method=FlowNetwork.compute_energy)
        module = self.encoder.create_module(True, context.axis_name)
        (_, z), batch_stats = weights.train(
            "encoder", module, energy, method=FlowNetwork.encode_energy
        )

        # With the running statistics, which are those of clips without interference.
        mixed = self._mix_views(energy, context.fork(_MIXING_STREAM))
        _, views = jax.lax.stop_gradient(apply_inference(mixed, method=FlowNetwork.pool_energy))
        differences = {"coherence": views[:, 0] - views[:, 1]}
        if config.temporal_weight:
            differences["temporal"] = views[:, 0, 1:] - views[:, 1, :-1]
        terms = {}
        for name, difference in differences.items():
            projected = apply_inference(difference, method=FlowNetwork.project_features)
            scale = context.gather(jnp.square(difference).mean((1, 2))).mean() + 1e-8
            terms[name] = jnp.square(projected - config.retention * difference).mean() / scale
        projection = weights.params["encoder"]["projection"]
        terms["identity"] = jnp.square(projection).sum() / len(projection)

        metrics = {}
        if config.has_predictors:
            inputs = self._predict_neighbors(weights, z, context)
            embeddings, forward, backward = inputs
            terms["prediction"] = routed_cycle.compute_prediction_loss(*inputs, config.temperature)
            terms["cycle"] = routed_cycle.compute_routed_cycle_loss(*inputs, config.temperature)
            metrics["direction_accuracy"] = compute_direction_accuracy(
                backward[:, 0], forward[:, 1], embeddings[:, PAST], embeddings[:, FUTURE]
            )
        total = sum(getattr(config, f"{name}_weight", 1) * term for name, term in terms.items())
        return Outcome(jnp.asarray(total), terms, metrics, z, batch_stats)

    def _mix_views(
        self, energy: Float[Array, "b g t h w c"], context: Context
    ) -> Float[Array, "b 2 g t h w c"]:
        """The interfering clips are those of the next and the previous example, on any device."""
        others, (row_count, group_count) = context.gather(energy), energy.shape[:2]
        partners = (context.get_global_indices(row_count)[:, None] + jnp.array([1, -1])) % len(
            others
        )
        shape = 2, group_count, 1, 1, 1, 1
        factors = jax.vmap(lambda key: jax.random.uniform(key, shape))(context.keys(row_count))
        return energy[:, None] + self.recipe.mixing * factors * others[partners]

    def _predict_neighbors(
        self, weights: Weights, features: Float[Array, "b 3 f"], context: Context
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns the embeddings and the forward and backward predictions of all devices."""

        def apply_network(name: str, x: jax.Array) -> jax.Array:
            mlp = self._create_mlp(True, context.axis_name)
            return l2_normalize(jnp.asarray(mlp.apply(weights.variables(name), x)))

        z = apply_network("head", features)
        forward, backward = apply_network("forward", z[:, :2]), apply_network("backward", z[:, 1:])
        return context.gather(z), context.gather(forward), context.gather(backward)

    def _create_mlp(self, train: bool, axis_name: str | None = None) -> MLP:
        return MLP(_HEAD_WIDTHS, self.encoder.norm_layer(train, axis_name))
