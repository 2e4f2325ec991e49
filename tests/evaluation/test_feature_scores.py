import numpy as np
import pytest

from temporal_jax.evaluation.feature_scores import score_features
from tests.evaluation.clusters import create_clusters


@pytest.fixture(scope="module")
def results():
    """The first features are clusters. The others are narrower noise, and the clusters again."""
    (x, labels), (y, targets) = create_clusters(90, 0.6, 0), create_clusters(300, 0.6, 1)
    rng = np.random.default_rng(0)
    train, test = ([z, rng.normal(size=(len(z), 4)), z.copy()] for z in (x, y))
    return score_features(train, labels, test, targets, few_labels=True)


def test_more_labels_score_higher(results):
    few_labels = results[0].few_labels
    assert list(few_labels) == [1, 2, 5, 10, 20]
    assert few_labels[1].value + 10 < few_labels[20].value < few_labels[20].interval[1]


def test_noise_scores_at_chance(results):
    scores, (noise, _) = results
    for _, (low, high) in (noise.scores.few_labels[20], noise.scores.by_name["linear_top1"]):
        assert low < 100 / 3 < high < scores.by_name["linear_top1"].interval[0]


def test_gain_is_first_score_minus_other(results):
    scores, (noise, _) = results
    expected = {name: value - noise.scores.values[name] for name, value in scores.values.items()}
    assert noise.gains.values == pytest.approx(expected)
    assert noise.gains.few_labels[5].interval[0] > 0


def test_equal_features_get_equal_label_samples(results):
    scores, (_, copy) = results
    assert copy.scores == scores
    assert all(gain.value == 0 and gain.interval[1] < 1 for gain in copy.gains.few_labels.values())
