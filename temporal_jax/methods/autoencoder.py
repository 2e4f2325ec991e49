"""The mixed-representation autoencoder: a sparse code, of which a part is temporally coherent."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from annotated_types import Interval
from jaxtyping import Array, Float

from data_pipelines.errors import UserError
from data_pipelines.views import Adjacent, Views
from temporal_jax import losses
from temporal_jax.encoders.base import ClipShape, Variables
from temporal_jax.encoders.frame import FrameEncoder, get_frame_codes
from temporal_jax.methods.base import (
    Batch,
    Context,
    Method,
    Outcome,
    PyTree,
    Weights,
    register_pytree,
)
from temporal_jax.numeric_types import NonNegativeFloat, NonNegativeInt

# A unit is live if its standard deviation over frames exceeds this.
MIN_LIVE_STD = 0.01
_MAX_DECODER_WEIGHTS = 500_000_000


@register_pytree("alpha", "beta", "rho", "decorrelation")
@dataclasses.dataclass(frozen=True)
class AutoencoderConfig:
    """The `mixed` section.

    Attributes:
        objective: `paper`, or `standardised`, which standardizes and decorrelates the invariant
            units before their coherence loss.
        invariant_units: The paper's P: the number of leading units with a coherence loss.
        alpha: The weight of the coherence loss.
        beta: The weight of the sparsity loss.
        rho: The target mean activation, strictly between 0 and 1.
        decorrelation: With `standardised`, the weight of the correlation loss, as a multiple of
            `alpha`.
    """

    objective: Literal["paper", "standardised"]
    invariant_units: NonNegativeInt
    alpha: NonNegativeFloat
    beta: NonNegativeFloat
    rho: Annotated[float, Interval(gt=0, lt=1)]
    decorrelation: NonNegativeFloat


@register_pytree("recipe")
@dataclasses.dataclass(frozen=True)
class MixedAutoencoder(Method):
    """Reconstructs frames from a code whose first `invariant_units` are temporally coherent."""

    encoder: FrameEncoder
    recipe: AutoencoderConfig

    @property
    def views(self) -> tuple[Views, ...]:
        return (Adjacent(1),)

    def check_clip_shape(self, clip_shape: ClipShape) -> None:
        (frame_count, size, *_), unit_count = clip_shape, self.encoder.units
        if self.recipe.invariant_units > unit_count:
            raise UserError(
                f"mixed.invariant_units={self.recipe.invariant_units} (P) exceeds"
                f" encoder.units={unit_count} (N). Lower P or raise N."
            )
        if frame_count < 2:
            raise UserError(f"clip.frames={frame_count}, but coherence needs at least 2 frames.")
        if unit_count * size**2 * (3 if self.encoder.colour else 1) > _MAX_DECODER_WEIGHTS:
            raise UserError(
                f"clip.size={size} with encoder.units={unit_count} is too large. Keep units x"
                f" pixels under {_MAX_DECODER_WEIGHTS:,}."
            )

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        decoder = nn.Dense(self.encoder.preprocess_clips(jnp.zeros(clip_shape[1:])).size)
        return {"decoder": decoder.init(jax.random.split(key)[1], jnp.zeros(self.encoder.units))}

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        clips = self.encoder.preprocess_clips(batch.clips)
        output, batch_stats = self.encoder.apply_training(
            weights.variables("encoder"), clips, context.keys(len(clips)), context.axis_name
        )
        z = get_frame_codes(output)
        total, terms = self.compute_objective(weights, clips[:, 0], z[:, 0], context.axis_name)
        first_codes = z[:, :, 0]
        metrics = self.compute_live_fractions(context.gather(first_codes[:, 0]))
        return Outcome(total, terms, metrics, first_codes, {"encoder": batch_stats})

    def compute_objective(
        self,
        weights: Weights,
        frames: Float[Array, "b t h w c"],
        z: Float[Array, "b t n"],
        axis_name: str | None = None,
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Equation 4, as a mean over frames, with its unweighted terms."""
        config, codes = self.recipe, z.reshape(-1, z.shape[-1])
        terms = {
            "reconstruction": losses.reconstruction(
                frames.reshape(len(codes), -1), self.decode_codes(weights, codes)
            ),
            "sparsity": losses.kl_sparsity(codes, config.rho, axis_name),
        }
        total = terms["reconstruction"] + config.beta * terms["sparsity"]
        if config.invariant_units:
            invariant = z[..., : config.invariant_units]
            if config.objective == "standardised":
                invariant = losses.standardize_units(invariant, axis_name)
                terms["correlation"] = losses.compute_correlation_penalty(invariant, axis_name)
                total += config.alpha * config.decorrelation * terms["correlation"]
            terms["coherence"] = losses.temporal_coherence(invariant, jnp.ones(invariant.shape[2]))
            total += config.alpha * terms["coherence"]
        return total, terms

    def decode_codes(self, weights: Weights, z: Float[Array, "f n"]) -> Float[Array, "f pixels"]:
        """The paper's decoder: one affine map and a sigmoid."""
        decoder = weights.params["decoder"]
        return nn.sigmoid(z @ decoder["kernel"] + decoder["bias"])

    def get_unit_groups(self) -> dict[str, slice]:
        """Returns the slices of the `invariant` and `variable` units, if they are not empty."""
        split_index, unit_count = self.recipe.invariant_units, self.encoder.units
        groups = {"invariant": slice(0, split_index), "variable": slice(split_index, unit_count)}
        return {name: units for name, units in groups.items() if units.start < units.stop}

    def compute_live_fractions(self, z: Float[Array | np.ndarray, "f n"]) -> dict[str, Any]:
        """Returns the fraction of each group's units that vary over the `f` frames."""
        is_live = z.std(0) > MIN_LIVE_STD
        groups = self.get_unit_groups().items()
        return {f"live_{name}": is_live[units].mean() for name, units in groups}
