"""Early stopping by validation metrics."""

import dataclasses
from collections.abc import Mapping
from typing import Any

# The monitored metrics, and the direction in which each improves.
_SIGNS = {"validation_loss": -1, "validation_top1": 1, "knn_top1": 1}
_MIN_RELATIVE_IMPROVEMENT = 0.005


@dataclasses.dataclass
class EarlyStopping:
    """Counts validations without improvement. Each checkpoint stores its state.

    Attributes:
        best_metrics: The value of each metric at its last improvement.
        validations_without_improvement: Those since any metric improved.
    """

    best_metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    validations_without_improvement: int = 0

    def record_metrics(self, metrics: Mapping[str, float]) -> None:
        """Records one validation."""
        best, monitored = self.best_metrics, {n: metrics[n] for n in _SIGNS if n in metrics}
        improved = {
            name: value
            for name, value in monitored.items()
            if name not in best
            or _SIGNS[name] * (value - best[name]) > _MIN_RELATIVE_IMPROVEMENT * abs(best[name])
        }
        self.best_metrics |= improved
        count = self.validations_without_improvement + 1
        self.validations_without_improvement = count if monitored and not improved else 0

    def should_stop(self, max_validation_count: int) -> bool:
        """Whether that many consecutive validations brought no improvement. 0 never stops."""
        return 0 < max_validation_count <= self.validations_without_improvement

    def to_dict(self) -> dict[str, Any]:
        return {"best": dict(self.best_metrics), "stale": self.validations_without_improvement}

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "EarlyStopping":
        return EarlyStopping(dict(stored["best"]), stored["stale"])
