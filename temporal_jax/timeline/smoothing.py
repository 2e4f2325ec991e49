"""Converts the class probabilities of consecutive windows to segments."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_MIN_PROBABILITY = 1e-12
# Selected by segmental F1 on validation recordings.
_PENALTY_SCALE = 0.5


class LabeledSegment(NamedTuple):
    """A time range in seconds, its class, and that class's mean probability over it."""

    start: float
    end: float
    class_index: int
    probability: float = 1.0


def compute_switch_penalty(class_count: int, windows_per_segment: float) -> float:
    """Scales the log odds of staying against one switch, in a Markov chain over the classes."""
    return _PENALTY_SCALE * math.log(max(1.0, windows_per_segment - 1) * max(1, class_count - 1))


def decode_classes(
    probabilities: Float[np.ndarray, "windows classes"], switch_penalty: float
) -> Int[np.ndarray, " windows"]:
    """Maximizes the summed log probability minus `switch_penalty` for each change (Viterbi)."""
    log_probabilities = np.log(np.maximum(probabilities, _MIN_PROBABILITY))
    # The score of the best path that ends in each class, relative to the best of all.
    scores = np.zeros(probabilities.shape[1])
    is_switch, best_previous = (
        np.empty(probabilities.shape, bool),
        np.empty(len(probabilities), int),
    )
    for index, row in enumerate(log_probabilities):
        best_previous[index] = scores.argmax()
        scores -= scores[best_previous[index]]
        is_switch[index] = scores < -switch_penalty
        scores = np.maximum(scores, -switch_penalty) + row
    classes, current = np.empty(len(probabilities), int), scores.argmax()
    for index in reversed(range(len(classes))):
        classes[index] = current
        if is_switch[index, current]:
            current = best_previous[index]
    return classes


def segment_windows(
    centers: Float[np.ndarray, " windows"],
    probabilities: Float[np.ndarray, "windows classes"],
    bounds: tuple[float, float],
    switch_penalty: float,
) -> list[LabeledSegment]:
    """Returns segments that partition `bounds`. Each ends midway between two windows' centers."""
    classes = decode_classes(probabilities, switch_penalty)
    first_indices = np.flatnonzero(np.diff(classes, prepend=-1))
    inner_edges = (centers[first_indices[1:] - 1] + centers[first_indices[1:]]) / 2
    edges = [bounds[0], *inner_edges.tolist(), bounds[1]]
    sums = np.add.reduceat(probabilities[np.arange(len(classes)), classes], first_indices)
    means = sums / np.diff(first_indices, append=len(classes))
    columns = edges, edges[1:], classes[first_indices].tolist(), means.tolist()
    return [LabeledSegment(*row) for row in zip(*columns, strict=False)]
