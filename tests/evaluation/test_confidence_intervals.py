import math

import numpy as np
import pytest

from temporal_jax.evaluation.confidence_intervals import compute_accuracy, compute_gain

IS_CORRECT = np.arange(50) < 40


@pytest.mark.parametrize("is_correct", [IS_CORRECT, np.array([IS_CORRECT] * 3)])
def test_interval_matches_wilson(is_correct):
    z = 1.959964
    radius = z * math.sqrt(0.8 * 0.2 / 50 + z**2 / 4 / 50**2)
    expected = [100 * (0.8 + z**2 / 100 + sign * radius) / (1 + z**2 / 50) for sign in (-1, 1)]
    assert compute_accuracy(is_correct).interval == pytest.approx(expected)


def test_sample_variance_widens_interval():
    low, high = compute_accuracy(np.arange(50) < np.array([[38], [40], [42]])).interval
    wilson_low, wilson_high = compute_accuracy(IS_CORRECT).interval
    assert low < wilson_low - 2 and high > wilson_high + 2


@pytest.mark.parametrize("counts", [(30, 9, 3, 8), (20, 0, 0, 5), (0, 0, 2, 10)])
def test_gain_matches_bonett_price(counts):
    """`counts` are of videos that both, only the first, only the second and neither get right."""
    first, second = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], counts, 1).astype(bool)
    total = sum(counts)
    p, q = (counts[1] + 1) / (total + 2), (counts[2] + 1) / (total + 2)
    radius = 1.959964 * math.sqrt((p + q - (p - q) ** 2) / (total + 2))
    gain = compute_gain(first, second)
    assert gain.value == pytest.approx(100 * (counts[1] - counts[2]) / total)
    assert gain.interval == pytest.approx([100 * (p - q - radius), 100 * (p - q + radius)])


@pytest.mark.parametrize("video_count", [30, 200])
@pytest.mark.parametrize("probabilities", [(0.5, 0.2, 0.1, 0.2), (0.85, 0.08, 0.02, 0.05)])
def test_gain_interval_covers_true_gain(video_count, probabilities):
    cells = np.random.default_rng(0).choice(4, (400, video_count), p=probabilities)
    low, high = np.transpose([compute_gain(row < 2, row % 2 == 0).interval for row in cells])
    true_gain = 100 * (probabilities[1] - probabilities[2])
    assert 0.925 < np.mean((low < true_gain) & (true_gain < high)) < 0.995


def test_sample_variance_widens_gain_interval():
    varied = np.arange(50) < np.array([[35], [40], [45]])
    constant = np.arange(50) < np.array([[40]] * 3)
    other = np.arange(50) < np.array([[30]] * 3)
    wide, narrow = compute_gain(varied, other), compute_gain(constant, other)
    assert wide.value == pytest.approx(narrow.value)
    assert np.ptp(wide.interval) > np.ptp(narrow.interval) + 20
