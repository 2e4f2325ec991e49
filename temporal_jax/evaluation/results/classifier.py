"""The scores of a fine-tuned network."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from temporal_jax.evaluation.results.accuracy import Accuracy, ScoredVideos


class TimelineScores(NamedTuple):
    """The scores of predicted timelines. `f1_scores` has one for each minimum IoU, in percent."""

    frame_accuracy: float
    edit_score: float
    f1_scores: Mapping[int, float]
    recording_count: int
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        return {
            "frame_accuracy": self.frame_accuracy,
            "edit_score": self.edit_score,
            **{f"f1_at_{overlap}": score for overlap, score in self.f1_scores.items()},
            "recordings": self.recording_count,
            "seconds": self.seconds,
        }

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "TimelineScores":
        f1_keys = (key for key in stored if key.startswith("f1_at_"))
        return TimelineScores(
            stored["frame_accuracy"],
            stored["edit_score"],
            {int(key.removeprefix("f1_at_")): stored[key] for key in f1_keys},
            stored["recordings"],
            stored["seconds"],
        )


@dataclasses.dataclass(frozen=True)
class ClassifierResult:
    """The scores of a fine-tuned network. `confusion` has a row for each true class."""

    top1: Accuracy
    top5: Accuracy
    classes: Sequence[str]
    confusion: Sequence[Sequence[int]]
    videos: ScoredVideos
    clip_count: int
    crop_count: int
    step: int
    is_frozen: bool = False
    timeline: TimelineScores | None = None

    @property
    def per_class(self) -> dict[str, float]:
        """The top-1 accuracy of each class that has test videos."""
        rows = enumerate(zip(self.classes, self.confusion, strict=True))
        return {name: 100 * row[index] / sum(row) for index, (name, row) in rows if sum(row)}

    @property
    def mean_per_class(self) -> float:
        return sum(self.per_class.values()) / len(self.per_class)

    def to_dict(self) -> dict[str, Any]:
        return {
            "top1": self.top1.value,
            "top5": self.top5.value,
            "intervals": {"top1": self.top1.interval, "top5": self.top5.interval},
            "mean_per_class": self.mean_per_class,
            "per_class": self.per_class,
            "classes": list(self.classes),
            "confusion": self.confusion,
            **self.videos.to_dict(),
            "clips": self.clip_count,
            "crops": self.crop_count,
            "step": self.step,
            "frozen": self.is_frozen,
            **({"timeline": self.timeline.to_dict()} if self.timeline else {}),
        }

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "ClassifierResult":
        top1, top5 = (Accuracy(stored[key], stored["intervals"][key]) for key in ("top1", "top5"))
        return ClassifierResult(
            top1,
            top5,
            stored["classes"],
            stored["confusion"],
            ScoredVideos.from_dict(stored),
            stored["clips"],
            stored["crops"],
            stored["step"],
            stored.get("frozen", False),
            TimelineScores.from_dict(stored["timeline"]) if "timeline" in stored else None,
        )
