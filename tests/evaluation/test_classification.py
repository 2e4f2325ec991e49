import numpy as np
import pytest

from data_pipelines.videos import Video
from temporal_jax.evaluation.classification import compute_confusion, rank_predictions
from temporal_jax.evaluation.results import Accuracy, ClassifierResult, ScoredVideos
from temporal_jax.inference.feature_extraction import Features


def test_predictions_are_ranked_by_probability():
    scores = [[6, 5, 4, 3, 2, 1], [1, 6, 5, 4, 3, 2], [2, 6, 5, 4, 3, 1], [1, 6, 2, 3, 4, 5]]
    videos = [Video(f"{index}.mp4", label=label) for index, label in enumerate("aacab")]
    probabilities = Features(np.array([scores]) / 21, np.arange(5) != 2, [])
    ranked, targets = rank_predictions(probabilities, videos, "abcdef")
    assert targets.tolist() == [0, 0, 0, 1]
    assert ranked.tolist() == [[0, 1, 2, 3, 4], [1, 2, 3, 4, 5], [1, 2, 3, 4, 0], [1, 5, 4, 3, 2]]


def test_confusion_rows_are_true_classes():
    confusion = compute_confusion(np.array([0, 1, 1, 1]), np.array([0, 0, 0, 1]), 3)
    assert confusion == [[1, 2, 0], [0, 1, 0], [0, 0, 0]]


def test_per_class_accuracy_omits_empty_classes():
    accuracy, confusion = Accuracy(50, [0, 100]), [[1, 2, 0], [0, 1, 0], [0, 0, 0]]
    videos = ScoredVideos("test", 4, 0, 0, 0, 0)
    result = ClassifierResult(accuracy, accuracy, "abc", confusion, videos, 1, 1, 0)
    assert result.per_class == pytest.approx({"a": 100 / 3, "b": 100})
    assert result.mean_per_class == pytest.approx(200 / 3)
