"""The config of Cycle Encoding Prediction."""

import dataclasses
from typing import Annotated, Literal

from annotated_types import Ge, Interval

from temporal_jax.numeric_types import (
    HalfOpenUnitInterval,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    UnitInterval,
)


@dataclasses.dataclass(frozen=True)
class CEPConfig:
    """The `cep` section.

    Attributes:
        embedding_size: The dimension of the space in which predictions are made.
        hidden_size: The hidden width of the projection head and the predictors.
        head_layers: The depth of the projection head.
        normalise_heads: Normalizes the hidden layers of the head and the predictors.
        unit_length: L2-normalizes embeddings and predictions.
        noise_scale: The standard deviation of the predictors' noise input.
        noise_reference_size: The size of the predicted embedding that `noise_scale` is tuned for.
            At another size, the noise is scaled to the same norm. 0 disables the scaling.
        predictor_final_relu: Applies a ReLU after the predictors' last layer.
        temperature: The InfoNCE temperature.
        target: The encoder that computes the targets: `online`, `proxy` or `lagged`.
        target_lag: The number of steps between updates of the lagged encoder.
        lag_reference_steps: The `train.steps` that `target_lag` is tuned for. The lag scales by the
            ratio of `train.steps` to it, and is at least 1. 0 disables the scaling.
        proxy_momentum: The momentum of the proxy encoder, which exists with a bank or with
            `target=proxy`.
        hard_negatives: The number of negatives from the same video, from 0 to 4.
        batch_negatives: Uses the other videos of the global batch as easy negatives.
        bank: `none`, `static` (stores the proxy's embeddings) or `dynamic` (stores clips).
        bank_size: The capacity of the memory bank.
        bank_samples: The number of bank entries sampled in each step.
        prediction_weight: The weight of the prediction loss.
        cycle_weight: The weight of the cycle loss.
        cycle_reference: A cycle's end is compared with its `start`, or with the same clip's
            embedding by the `target` encoder. They are equal for `target=online`.
        instance_weight: The weight of the instance discrimination loss.
        shared_predictor: Uses one predictor for both directions.
        obfuscate: Samples crop, flip and colors independently for each clip of a triplet.
        preserve_time: Concatenates the embeddings of the feature map's frames, instead of pooling
            over time.
        invariant_share: The fraction of the embedding that is trained for temporal coherence
            instead of prediction.
        coherence_weight: The weight of the coherence loss.
        decorrelation: The weight of the correlation loss, as a multiple of `coherence_weight`.
    """

    embedding_size: Annotated[int, Ge(2)]
    hidden_size: PositiveInt
    head_layers: PositiveInt
    normalise_heads: bool
    unit_length: bool
    noise_scale: NonNegativeFloat
    predictor_final_relu: bool
    temperature: PositiveFloat
    target: Literal["online", "proxy", "lagged"]
    target_lag: PositiveInt
    proxy_momentum: UnitInterval
    hard_negatives: Annotated[int, Interval(ge=0, le=4)]
    batch_negatives: bool
    bank: Literal["none", "static", "dynamic"]
    bank_size: PositiveInt
    bank_samples: PositiveInt
    prediction_weight: NonNegativeFloat
    cycle_weight: NonNegativeFloat
    instance_weight: NonNegativeFloat
    shared_predictor: bool = False
    obfuscate: bool = True
    preserve_time: bool = False
    invariant_share: HalfOpenUnitInterval = 0.0
    coherence_weight: NonNegativeFloat = 1.0
    decorrelation: NonNegativeFloat = 3.0
    cycle_reference: Literal["start", "target"] = "start"
    lag_reference_steps: NonNegativeInt = 0
    noise_reference_size: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.bank != "none" and self.bank_samples > self.bank_size:
            raise ValueError(
                f"cep.bank_samples={self.bank_samples} exceeds cep.bank_size={self.bank_size}"
            )
        has_easy_negatives = self.bank != "none" or self.batch_negatives
        if not has_easy_negatives and (self.instance_weight or not self.hard_negatives):
            raise ValueError(
                f"cep.instance_weight={self.instance_weight} with cep.hard_negatives="
                f"{self.hard_negatives} requires negatives from other videos, but"
                " cep.batch_negatives=False and cep.bank='none'. Enable one of them"
            )
        if not (self.prediction_weight or self.cycle_weight or self.instance_weight):
            raise ValueError("prediction_weight, cycle_weight and instance_weight are all 0")
        if self.invariant_share and not 1 < self.invariant_units < self.embedding_size - 1:
            raise ValueError(
                f"cep.invariant_share={self.invariant_share} selects {self.invariant_units} of"
                f" {self.embedding_size} units. Both parts need at least 2"
            )
        if self.invariant_share and self.preserve_time:
            raise ValueError("cep.invariant_share and cep.preserve_time are mutually exclusive")

    @property
    def invariant_units(self) -> int:
        """The number of leading embedding units that are trained for coherence."""
        return round(self.invariant_share * self.embedding_size)

    def compute_noise_std(self, size: int) -> float:
        """Returns the standard deviation of the noise for a predicted embedding of `size` units."""
        return self.noise_scale * ((self.noise_reference_size or size) / size) ** 0.5

    def scale_to_steps(self, total_steps: int) -> "CEPConfig":
        """Returns the config with `target_lag` scaled from `lag_reference_steps`."""
        if self.target != "lagged" or not self.lag_reference_steps:
            return self
        lag = max(1, round(self.target_lag * total_steps / self.lag_reference_steps))
        return dataclasses.replace(self, target_lag=lag, lag_reference_steps=0)
