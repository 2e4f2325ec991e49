"""A fine-tuned network's predictions over several clips of each video, and their scores."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import scipy
from jaxtyping import Int

from data_pipelines.errors import UserError
from data_pipelines.videos import Video
from temporal_jax.encoders import Variables
from temporal_jax.inference.feature_extraction import (
    FeatureExtractor,
    Features,
    log_skipped_videos,
)


def compute_probabilities(
    extractor: FeatureExtractor,
    videos: Sequence[Video],
    variables: Variables,
    classifier: Mapping[str, np.ndarray],
    title: str | None = None,
) -> Features:
    """Returns the mean of the softmax outputs of each video's clips."""

    def average_softmax(features: np.ndarray) -> np.ndarray:
        logits = features @ classifier["kernel"] + classifier["bias"]
        return scipy.special.softmax(logits, -1).mean(1)

    return extractor.extract_videos(videos, variables, title=title, reduce=average_softmax)


def rank_predictions(
    probabilities: Features, videos: Sequence[Video], classes: Sequence[str]
) -> tuple[Int[np.ndarray, "n 5"], Int[np.ndarray, " n"]]:
    """Returns the five most probable classes of each readable video, and its true class."""
    if not probabilities.is_readable.any():
        raise UserError(f"None of the videos to score is readable. {probabilities.errors[0]}")
    log_skipped_videos(probabilities.errors)
    class_indices = {name: index for index, name in enumerate(classes)}
    readable = itertools.compress(videos, probabilities.is_readable)
    targets = np.array([class_indices[str(video.label)] for video in readable])
    return np.argsort(-probabilities.values[0], 1, kind="stable")[:, :5], targets


def compute_confusion(
    predictions: Int[np.ndarray, " n"], targets: Int[np.ndarray, " n"], class_count: int
) -> list[list[int]]:
    """Returns the counts by true class (row) and predicted class."""
    confusion = np.zeros((class_count, class_count), int)
    np.add.at(confusion, (targets, predictions), 1)
    return confusion.tolist()
