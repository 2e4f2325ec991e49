"""Detects divergence, and collapse of the embeddings."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from data_pipelines.errors import UserError
from temporal_jax.training.state import TrainState

# A collapse must last this long, because healthy runs can collapse briefly and recover.
_COLLAPSE_TIMEOUT_STEPS = 50
_MIN_STD = 1e-6
_MIN_EFFECTIVE_RANK = 1.2
_DIVERGENCE_REMEDY = "Lower optimizer.learning_rate, or set optimizer.max_gradient_norm."


class TrainingError(UserError):
    """The run diverged or collapsed."""


@dataclasses.dataclass
class CollapseDetector:
    """Monitors the embeddings. Each checkpoint stores its state.

    Attributes:
        initial_std: `compute_embedding_std` at the run's first step.
        collapse_start_step: The step since which every check has detected a collapse.
    """

    initial_std: float | None = None
    collapse_start_step: int | None = None

    def check_embeddings(
        self, step: int, embeddings: np.ndarray, min_std_ratio: float, is_last_step: bool
    ) -> dict[str, float]:
        """Returns metrics. Raises after a lasting collapse, unless `min_std_ratio` is 0."""
        std, rank = compute_embedding_std(embeddings), compute_effective_rank(embeddings)
        if self.initial_std is None:
            self.initial_std = std
        cause = None
        if std < max(min_std_ratio * self.initial_std, _MIN_STD):
            cause = f"embedding_spread is {std:.2g}, and was {self.initial_std:.2g} at the start"
        elif rank < _MIN_EFFECTIVE_RANK and len(embeddings) >= 4:  # Two points are collinear.
            cause = f"they lie on one line (effective_rank is {rank:.2f})"
        if cause is None or min_std_ratio == 0:
            self.collapse_start_step = None
        else:
            self.collapse_start_step = self.collapse_start_step or step
            if is_last_step or step - self.collapse_start_step >= _COLLAPSE_TIMEOUT_STEPS:
                raise TrainingError(
                    f"The embeddings collapsed by step {step}: {cause}. Check that the videos"
                    " differ, and use a default preset (cep, cep_small or mixed) or a lower"
                    " optimizer.learning_rate, cep.cycle_weight or mixed.alpha."
                    " train.collapse_ratio=0 disables this check."
                )
        return {"embedding_spread": std, "effective_rank": rank}

    def to_dict(self) -> dict[str, Any]:
        return {"first_spread": self.initial_std, "suspect_since": self.collapse_start_step}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "CollapseDetector":
        return CollapseDetector(stored["first_spread"], stored["suspect_since"])


def compute_embedding_std(embeddings: Float[np.ndarray, "b g d"]) -> float:
    """Returns the root-mean-square distance of the embeddings from the mean of their time group."""
    return float(np.sqrt(embeddings.astype(np.float64).var(0).sum(-1).mean()))


def compute_effective_rank(embeddings: Float[np.ndarray, "b g d"]) -> float:
    """Returns the exponential of the entropy of the centered embeddings' singular values."""
    centered = embeddings.astype(np.float64) - embeddings.mean(0, dtype=np.float64)
    values = np.linalg.svd(centered.reshape(-1, centered.shape[-1]), compute_uv=False)
    fractions = values[values > 0] / values.sum()
    return float(np.exp(-(fractions * np.log(fractions)).sum())) if len(fractions) else 0.0


def check_finite_scalars(step: int, scalars: Mapping[str, float]) -> None:
    for name, value in scalars.items():
        if not math.isfinite(value):
            raise TrainingError(
                f"Training diverged at step {step}: {name} is {value} (non-finite)."
                f" {_DIVERGENCE_REMEDY}"
            )


def check_finite_state(state: TrainState) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
        raise TrainingError(
            f"Training diverged at step {state.step}: the weights are non-finite."
            f" {_DIVERGENCE_REMEDY}"
        )
