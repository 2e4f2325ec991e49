"""The rows of a sweep's results."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from temporal_jax.evaluation.results import Measurement, SceneMeasurement, VideoMeasurement

FORMAT_VERSION = 3
# Earlier formats sampled short videos at a higher rate for scoring, and could score copies.
_FIRST_FORMAT_WITH_CURRENT_VIDEO_SCORES = 3


class TrialResult(NamedTuple):
    """The content of a trial's `scores.json`.

    Attributes:
        target_steps: The `train.steps` that it was trained for; 0 if it has no result yet.
        step: The step that was scored, which early stopping can make lower.
        error: Why it has no measurements, if it diverged or collapsed.
    """

    target_steps: int = 0
    step: int = 0
    measurements: Sequence[Measurement] = ()
    error: str = ""
    format_version: int = FORMAT_VERSION

    @property
    def needs_rescoring(self) -> bool:
        has_videos = any(isinstance(row, VideoMeasurement) for row in self.measurements)
        return has_videos and self.format_version < _FIRST_FORMAT_WITH_CURRENT_VIDEO_SCORES

    def to_dict(self) -> dict[str, Any]:
        rows = [row.to_dict() | {"step": self.step} for row in self.measurements]
        return {
            "format_version": self.format_version,
            "steps": self.target_steps,
            "rows": [{"error": self.error}] if self.error else rows,
        }

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "TrialResult":
        rows = stored["rows"]
        measurements = [
            (VideoMeasurement if "measure" in row else SceneMeasurement).from_dict(row)
            for row in rows
            if "error" not in row
        ]
        step, error = rows[0].get("step", 0), rows[0].get("error", "")
        return TrialResult(
            stored["steps"], step, measurements, error, stored.get("format_version", 1)
        )


@dataclasses.dataclass(frozen=True)
class SweepRow[M: Measurement | None]:
    """One measurement of one trial, or the trial's error.

    Attributes:
        parameters: The trial's value for each of the grid's keys, except `seed`.
        columns: The trial's `Task.get_result_columns()`.
        measurement: None if the trial has an `error`.
    """

    trial_name: str
    seed: int
    parameters: Mapping[str, Any]
    columns: Mapping[str, Any]
    measurement: M
    step: int = 0
    error: str = ""

    def get_value(self, name: str) -> Any:
        """Returns an entry of `columns`, or else an attribute of `measurement`."""
        return self.columns[name] if name in self.columns else getattr(self.measurement, name)

    def to_dict(self) -> dict[str, Any]:
        """Returns the row of `results.csv`."""
        row = {"run": self.trial_name, "seed": self.seed, **self.parameters, **self.columns}
        if self.measurement is None:
            return row | {"error": self.error}
        return row | self.measurement.to_dict() | {"step": self.step}


SceneRow = SweepRow[SceneMeasurement]
VideoRow = SweepRow[VideoMeasurement]
