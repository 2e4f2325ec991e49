"""The scores of an autoencoder on a generated data set."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class SceneMeasurement:
    """The identity accuracy of one classifier under one protocol, on a generated data set.

    Attributes:
        split: The protocol, `paper` or `held_out`.
        label_every: The spacing of labeled frames.
        classifier: `linear` or `nearest`.
        validation_accuracy: Only under `held_out`.
        untrained_accuracy, raw_accuracy: The baselines, if they were computed.
        unit_scores: In a sweep, the trial's `SceneResult.unit_scores`.
        validation_reconstruction: In a sweep, the trial's reconstruction loss on the validation
            sequences, unless it trained on them.
    """

    split: str
    label_every: int
    classifier: str
    accuracy: float
    validation_accuracy: float | None = None
    untrained_accuracy: float | None = None
    raw_accuracy: float | None = None
    unit_scores: Mapping[str, float] = dataclasses.field(default_factory=dict)
    validation_reconstruction: float | None = None

    @property
    def protocol(self) -> tuple[str, int, str]:
        return self.split, self.label_every, self.classifier

    @property
    def selection_accuracy(self) -> float:
        """The score to select by: on validation sequences, or under `paper` on the test frames."""
        return self.accuracy if self.validation_accuracy is None else self.validation_accuracy

    def to_dict(self) -> dict[str, Any]:
        optional = {
            "validation_accuracy": self.validation_accuracy,
            "untrained_accuracy": self.untrained_accuracy,
            "raw_accuracy": self.raw_accuracy,
            "validation_reconstruction": self.validation_reconstruction,
        }
        return {
            "split": self.split,
            "label_every": self.label_every,
            "classifier": self.classifier,
            "accuracy": self.accuracy,
            **{key: value for key, value in optional.items() if value is not None},
            **self.unit_scores,
        }

    @staticmethod
    def from_dict(row: Mapping[str, Any]) -> "SceneMeasurement":
        return SceneMeasurement(
            row["split"],
            row["label_every"],
            row["classifier"],
            row["accuracy"],
            row.get("validation_accuracy"),
            unit_scores={k: v for k, v in row.items() if k.endswith(("_invariant", "_variable"))},
            validation_reconstruction=row.get("validation_reconstruction"),
        )


@dataclasses.dataclass(frozen=True)
class SceneResult:
    """The scores of an autoencoder on a generated data set.

    Attributes:
        unit_scores: `live_`, `what_`, `where_` and `pose_`, for `invariant` and `variable` units.
    """

    measurements: Sequence[SceneMeasurement]
    unit_scores: Mapping[str, float]
    step: int

    def to_dict(self) -> dict[str, Any]:
        by_protocol = {row.protocol: row for row in self.measurements}
        # `held_out` sorts before `paper`.
        split, label_every, _ = min(by_protocol)
        linear, nearest = (by_protocol[split, label_every, name] for name in ("linear", "nearest"))
        headline = {"linear_top1": linear, "knn_top1": nearest, "recall_at_1": nearest}
        return {
            **{name: row.accuracy for name, row in headline.items()},
            "untrained": {name: row.untrained_accuracy for name, row in headline.items()},
            "split": split,
            "measurements": [row.to_dict() for row in self.measurements],
            "units": dict(self.unit_scores),
            "step": self.step,
        }
