"""The scores of frozen features on videos, beside those of initial weights and baselines."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from data_pipelines.sampling import ClipConfig
from temporal_jax.evaluation.results.accuracy import Accuracy, ScoredVideos
from temporal_jax.evaluation.results.classifier import ClassifierResult

# What a run's encoder started from.
Initialization = Literal["random", "pretrained"]
_INFERENCE_CLIP_KEYS = ("frames", "size", "fps", "sampling", "crop")


class FeatureScores(NamedTuple):
    """One encoder's scores, or the differences between two encoders' scores.

    Attributes:
        by_name: With all labels, by their keys in the JSON.
        few_labels: The linear probe's top-1, by the number of labels per class.
    """

    by_name: Mapping[str, Accuracy]
    few_labels: Mapping[int, Accuracy]

    @property
    def values(self) -> dict[str, float]:
        return {name: score.value for name, score in self.by_name.items()}

    @property
    def intervals(self) -> dict[str, Sequence[float]]:
        return {name: score.interval for name, score in self.by_name.items()}


class Comparison(NamedTuple):
    """Another encoder's `scores`, and the `gains` over them, with paired intervals."""

    scores: FeatureScores
    gains: FeatureScores


class EncodingCost(NamedTuple):
    """The time to decode and encode one video, without compilation."""

    seconds: float
    cpu_seconds: float


class Encoding(NamedTuple):
    """How a model turned videos into features. `cost` is None if it was not measured."""

    clip: ClipConfig
    pooling: str
    feature_count: int
    cost: EncodingCost | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "clip": {key: getattr(self.clip, key) for key in _INFERENCE_CLIP_KEYS},
            "pooling": self.pooling,
            "features": self.feature_count,
            "seconds_per_video": self.cost and self.cost.seconds,
            "cpu_seconds_per_video": self.cost and self.cost.cpu_seconds,
        }


class BaselineResult(NamedTuple):
    """Another model on the same videos. `seen_in_pretraining` is as in `ScoredVideos`."""

    name: str
    comparison: Comparison
    encoding: Encoding
    seen_in_pretraining: int | None

    def to_dict(self) -> dict[str, Any]:
        scores, gains = self.comparison
        return {
            "name": self.name,
            **_serialize_scores(scores, gains),
            **self.encoding.to_dict(),
            "seen_in_pretraining": self.seen_in_pretraining,
        }


@dataclasses.dataclass(frozen=True)
class FrozenFeatureResult:
    """The scores of frozen features on labeled videos, with those of any classifier.

    Attributes:
        initialization, untrained: The weights that the run started from, and the comparison with
            them. Both are None for a published model.
    """

    scores: FeatureScores
    encoding: Encoding
    initialization: Initialization | None
    untrained: Comparison | None
    baselines: Sequence[BaselineResult]
    videos: ScoredVideos
    class_count: int
    train_video_count: int
    step: int
    classifier: ClassifierResult | None = None

    def to_dict(self) -> dict[str, Any]:
        untrained, gains = self.untrained or (None, None)
        return {
            **_serialize_scores(self.scores, gains, untrained=untrained),
            "initialization": self.initialization,
            "untrained": untrained and untrained.values,
            "untrained_intervals": untrained and untrained.intervals,
            "baselines": [baseline.to_dict() for baseline in self.baselines],
            **self.encoding.to_dict(),
            **self.videos.to_dict(),
            "classes": self.class_count,
            "train_videos": self.train_video_count,
            "step": self.step,
            **({"classifier": self.classifier.to_dict()} if self.classifier else {}),
        }

    def list_measurements(self) -> list["VideoMeasurement"]:
        """Returns the rows of a sweep trial, which always has initial weights."""
        assert self.untrained and self.initialization
        untrained = self.untrained.scores.values
        return [
            VideoMeasurement(self.videos.split, name, value, untrained[name], self.initialization)
            for name, value in self.scores.values.items()
        ]


@dataclasses.dataclass(frozen=True)
class ClipRetrievalResult:
    """The label-free score: how often a video's last clip retrieves its first."""

    trained: float
    untrained: float
    video_count: int
    initialization: Initialization = "random"

    def list_measurements(self) -> list["VideoMeasurement"]:
        scores = self.trained, self.untrained
        return [VideoMeasurement("train", "matching_top1", *scores, self.initialization)]


@dataclasses.dataclass(frozen=True)
class VideoMeasurement:
    """One score of a sweep trial on videos. `measure` is its key in the JSON of `evaluate`."""

    split: str
    measure: str
    accuracy: float
    untrained_accuracy: float
    initialization: Initialization = "random"

    def to_dict(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "measure": self.measure,
            "accuracy": self.accuracy,
            "untrained_accuracy": self.untrained_accuracy,
            **({} if self.initialization == "random" else {"initialization": self.initialization}),
        }

    @staticmethod
    def from_dict(row: Mapping[str, Any]) -> "VideoMeasurement":
        scores = row["accuracy"], row["untrained_accuracy"]
        initialization = row.get("initialization", "random")
        return VideoMeasurement(row["split"], row["measure"], *scores, initialization)


def _serialize_scores(
    scores: FeatureScores, gains: FeatureScores | None, **others: FeatureScores | None
) -> dict[str, Any]:
    """`others` adds columns to the rows of `few_labels`, with its keys as their prefixes."""
    columns = {
        ("top1", "interval"): scores,
        **{(f"{name}_top1", f"{name}_interval"): other for name, other in others.items()},
        ("gain", "gain_interval"): gains,
    }

    def serialize_row(label_count: int) -> dict[str, Any]:
        row: dict[str, Any] = {"labels_per_class": label_count}
        for keys, column in columns.items():
            row.update(
                zip(keys, column.few_labels[label_count] if column else (None, None), strict=True)
            )
        return row

    return {
        **scores.values,
        "intervals": scores.intervals,
        "gain": gains and gains.values,
        "gain_intervals": gains and gains.intervals,
        "few_labels": list(map(serialize_row, scores.few_labels)),
    }
