"""Scores the features of several encoders with one probe, and compares them video by video."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from data_pipelines.videos import Video
from temporal_jax.evaluation.confidence_intervals import compute_accuracy, compute_gain
from temporal_jax.evaluation.knn import score_neighbors
from temporal_jax.evaluation.linear_probe import LinearProbe
from temporal_jax.evaluation.results import Accuracy, Comparison, FeatureScores

_LABELS_PER_CLASS = (1, 2, 5, 10, 20)
_LABEL_SAMPLE_COUNT = 5


class _Outcomes(NamedTuple):
    """Which test videos are correct, for each entry of `FeatureScores`."""

    by_name: Mapping[str, Bool[np.ndarray, " m"]]
    few_labels: Mapping[int, Bool[np.ndarray, "samples m"]]


def score_features(
    train: Sequence[Float[np.ndarray, "n _"]] | Float[np.ndarray, "encoders n d"],
    train_labels: Shaped[np.ndarray, " n"],
    test: Sequence[Float[np.ndarray, "m _"]] | Float[np.ndarray, "encoders m d"],
    test_labels: Shaped[np.ndarray, " m"],
    few_labels: bool,
    train_videos: Sequence[Video] = (),
) -> tuple[FeatureScores, list[Comparison]]:
    """Returns the first encoder's scores, and its comparison with each other encoder.

    All encoders get the same cross-validation folds and the same samples of few labels.

    Args:
        train, test: Each encoder's features of the same videos. Their widths may differ.
        train_labels, test_labels: The class of each video.
        few_labels: Whether to fit the probe to a few videos of each class too.
        train_videos: If given, the folds keep their copies and neighbors together.
    """
    class_indices = np.unique(np.concatenate([train_labels, test_labels]), return_inverse=True)[1]
    labels, targets = np.split(class_indices, [len(train_labels)])
    sizes = [size for size in _LABELS_PER_CLASS if few_labels and size < np.bincount(labels).max()]
    first_probe = (
        LinearProbe.from_videos(train[0], labels, train_videos)
        if train_videos
        else LinearProbe(train[0], labels)
    )

    def compute_outcomes(index: int) -> _Outcomes:
        probe = dataclasses.replace(first_probe, features=train[index]) if index else first_probe
        queries, seeds = test[index], range(_LABEL_SAMPLE_COUNT)
        return _Outcomes(
            {"linear_top1": probe.score_predictions(queries, targets)}
            | score_neighbors(train[index], labels, queries, targets),
            {
                size: np.array([probe.score_few_labels(queries, targets, size, s) for s in seeds])
                for size in sizes
            },
        )

    first, *others = map(compute_outcomes, range(len(train)))
    return _summarize_outcomes(compute_accuracy, first), [
        Comparison(
            _summarize_outcomes(compute_accuracy, other),
            _summarize_outcomes(compute_gain, first, other),
        )
        for other in others
    ]


def _summarize_outcomes(summarize: Callable[..., Accuracy], *outcomes: _Outcomes) -> FeatureScores:
    names, sizes = outcomes[0]
    return FeatureScores(
        {name: summarize(*(o.by_name[name] for o in outcomes)) for name in names},
        {size: summarize(*(o.few_labels[size] for o in outcomes)) for size in sizes},
    )
