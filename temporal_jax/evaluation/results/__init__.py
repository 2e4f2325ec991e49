"""The results of an evaluation, in percent. Each `to_dict` returns the documented JSON."""

from temporal_jax.evaluation.results.accuracy import Accuracy, ScoredVideos
from temporal_jax.evaluation.results.classifier import ClassifierResult, TimelineScores
from temporal_jax.evaluation.results.features import (
    BaselineResult,
    ClipRetrievalResult,
    Comparison,
    Encoding,
    EncodingCost,
    FeatureScores,
    FrozenFeatureResult,
    Initialization,
    VideoMeasurement,
)
from temporal_jax.evaluation.results.scenes import SceneMeasurement, SceneResult

__all__ = [
    "Accuracy",
    "BaselineResult",
    "ClassifierResult",
    "ClipRetrievalResult",
    "Comparison",
    "Encoding",
    "EncodingCost",
    "EvaluationResult",
    "FeatureScores",
    "FrozenFeatureResult",
    "Initialization",
    "Measurement",
    "SceneMeasurement",
    "SceneResult",
    "ScoredVideos",
    "TimelineScores",
    "VideoMeasurement",
]

EvaluationResult = FrozenFeatureResult | SceneResult
Measurement = VideoMeasurement | SceneMeasurement
