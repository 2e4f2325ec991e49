"""Optimizers and their learning-rate schedules."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax

from temporal_jax.numeric_types import NonNegativeFloat, NonNegativeInt, PositiveFloat, UnitInterval

_LARS_TRUST_COEFFICIENT = 0.001


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
    """The `optimizer` section.

    Attributes:
        name: `sgd` or `adam` (coupled weight decay on all parameters), `adamw` (decoupled, on
            kernels only), or `lars` (Nesterov momentum; weight decay and a trust coefficient of
            0.001 on kernels only).
        learning_rate: The peak learning rate.
        momentum: The momentum, or Adam's β₁.
        weight_decay: The weight decay coefficient.
        schedule: `constant`, or `cosine` decay until `train.steps`.
        final_learning_rate_ratio: The fraction of `learning_rate` at which `cosine` ends.
        warmup_steps: The length of the linear warmup that multiplies the schedule.
        reference_batch: The batch size that `learning_rate` is tuned for. The learning rate scales
            by the ratio of `train.batch_size` to it, or for Adam by its square root. 0 disables it.
        max_gradient_norm: Gradients are scaled down to this global L2 norm. 0 disables clipping.
    """

    name: Literal["sgd", "adam", "adamw", "lars"]
    learning_rate: PositiveFloat
    momentum: UnitInterval
    weight_decay: NonNegativeFloat
    schedule: Literal["constant", "cosine"]
    warmup_steps: NonNegativeInt
    reference_batch: NonNegativeInt = 0
    max_gradient_norm: NonNegativeFloat = 0.0
    final_learning_rate_ratio: UnitInterval = 0.0

    def scale_to_batch_size(self, batch_size: int) -> "OptimizerConfig":
        """Returns the config with its learning rate scaled from `reference_batch`."""
        ratio = batch_size / (self.reference_batch or batch_size)
        factor = ratio**0.5 if self.name.startswith("adam") else ratio
        return dataclasses.replace(
            self, learning_rate=self.learning_rate * factor, reference_batch=0
        )

    def compute_learning_rate(self, step: jax.Array, total_steps: int) -> jax.Array:
        """Returns the learning rate after `step` of `total_steps` updates."""
        learning_rate = self.learning_rate * jnp.minimum(1, (step + 1) / (self.warmup_steps + 1))
        if self.schedule == "cosine":
            decay = (1 + jnp.cos(jnp.pi * step / total_steps)) / 2
            learning_rate *= decay + self.final_learning_rate_ratio * (1 - decay)
        return learning_rate

    def clip_gradients(self, gradients: Any) -> Any:
        """Applies `max_gradient_norm`. It is stateless, so a resumed run may change the limit."""
        if not self.max_gradient_norm:
            return gradients
        clipping = optax.clip_by_global_norm(self.max_gradient_norm)
        return clipping.update(gradients, optax.EmptyState())[0]

    def create_transformation(self) -> optax.GradientTransformation:
        """Returns the map from gradients to updates, before scaling by the learning rate."""
        decay = optax.add_decayed_weights(self.weight_decay)
        decay_kernels = optax.add_decayed_weights(self.weight_decay, mask=_mask_kernels)
        adam = optax.scale_by_adam(b1=self.momentum)
        trust_ratio = optax.masked(
            optax.scale_by_trust_ratio(trust_coefficient=_LARS_TRUST_COEFFICIENT), _mask_kernels
        )
        stages = {
            "sgd": [decay, optax.trace(self.momentum)],
            "adam": [decay, adam],
            "adamw": [adam, decay_kernels],
            "lars": [decay_kernels, trust_ratio, optax.trace(self.momentum, nesterov=True)],
        }
        return optax.chain(*stages[self.name])


def _mask_kernels(params: Any) -> Any:
    return jax.tree.map(lambda param: param.ndim > 1, params)
