import functools

import numpy as np
import pytest

from temporal_jax.timeline.metrics import compute_edit_distance, score_timelines
from temporal_jax.timeline.smoothing import LabeledSegment


@functools.cache
def compute_reference_distance(first, second):
    if not (first and second):
        return len(first) + len(second)
    return min(
        compute_reference_distance(first[1:], second) + 1,
        compute_reference_distance(first, second[1:]) + 1,
        compute_reference_distance(first[1:], second[1:]) + (first[0] != second[0]),
    )


def list_reference_runs(frames):
    """Returns the frame set and the class of each run, except those of background, class 0."""
    runs = np.split(np.arange(len(frames)), np.flatnonzero(np.diff(frames)) + 1)
    return [(set(run), int(frames[run[0]])) for run in runs if frames[run[0]]]


def compute_reference_f1(predicted, true, min_overlap):
    matched = set()
    for frames, label in predicted:
        overlaps = [len(frames & other) / len(frames | other) * (label == c) for other, c in true]
        if max(overlaps) >= min_overlap:
            matched.add(np.argmax(overlaps))
    precision, recall = len(matched) / len(predicted), len(matched) / len(true)
    return 200 * precision * recall / (precision + recall) if matched else 0


def to_segments(frames):
    return [LabeledSegment(index, index + 1, label) for index, label in enumerate(frames)]


@pytest.mark.parametrize("seed", range(10))
def test_scores_equal_reference(seed):
    rng = np.random.default_rng(seed)
    predicted, true = (
        np.repeat(rng.integers(3, size=40), rng.integers(1, 6, 40))[:40] for _ in "ab"
    )
    scores = score_timelines([(to_segments(predicted), to_segments(true))], background_index=0)
    runs = list_reference_runs(predicted), list_reference_runs(true)
    distance = compute_reference_distance(*(tuple(label for _, label in side) for side in runs))
    assert scores.frame_accuracy == pytest.approx(100 * (predicted == true).mean())
    assert scores.edit_score == pytest.approx(100 * (1 - distance / max(map(len, runs))))
    expected = {limit: compute_reference_f1(*runs, limit / 100) for limit in (10, 25, 50)}
    assert scores.f1_scores == pytest.approx(expected)


def test_unlabeled_time_is_ignored():
    true = [LabeledSegment(1, 2, 0), LabeledSegment(8, 9, 1)]
    predicted = [LabeledSegment(0, 3, 0), LabeledSegment(3, 7, 2), LabeledSegment(7, 10, 1)]
    scores = score_timelines([(predicted, true)], None)
    assert scores == (100, 100, {10: 100, 25: 100, 50: 100}, 1, 2)


def test_edit_distance_accepts_empty_sequences():
    empty, three = np.zeros(0, int), np.arange(3)
    assert compute_edit_distance(empty, three) == compute_edit_distance(three, empty) == 3
