import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from temporal_jax.evaluation.linear_probe import LinearProbe
from tests.evaluation.clusters import create_clusters


@pytest.mark.parametrize("count", [3, 6, 60])
def test_probe_separates_clusters(count):
    probe = LinearProbe(create_clusters(count, 0.05, 0)[0][:, :3], np.arange(count) % 3)
    test, targets = create_clusters(30, 0.05, 1)[0][:, :3], np.arange(30) % 3
    assert probe.score_predictions(test, targets).all()
    assert not probe.score_predictions(test, np.roll(targets, 1)).any()


def test_chunked_fit_matches_scikit_learn():
    x, labels = create_clusters(5000, 1, 0)[0], np.arange(5000) % 3
    expected = LogisticRegression(alpha=1 / 0.001, tol=1e-8).fit((x - x.mean(0)) / x.std(0), labels)
    weights = LinearProbe(x.astype(np.float32), labels).fit_weights(np.arange(5000), 0.001)
    np.testing.assert_allclose(weights, [*expected.coef_.T, expected.intercept_], atol=2e-3)


def test_cross_validation_ignores_copies():
    rng, labels = np.random.default_rng(0), np.arange(40) % 2
    x = rng.normal(size=(40, 30)) + 0.3 * labels[:, None]
    tripled, groups = (np.tile(x, (3, 1)), np.tile(labels, 3)), np.tile(np.arange(40), 3)
    probes = LinearProbe(*tripled, groups), LinearProbe(x, labels), LinearProbe(*tripled)
    grouped, original, ungrouped = (probe.select_regularization() for probe in probes)
    assert grouped == original < ungrouped


def test_wide_fit_matches_scikit_learn():
    """The rows that are fitted are a subset, and include copies."""
    rng, labels, rows = np.random.default_rng(0), np.arange(90) % 3, np.arange(70)
    x = rng.normal(size=(90, 1500)) + 0.2 * rng.normal(size=(3, 1500))[labels]
    x[60:66] = x[:6]
    standardized = (x - x.mean(0)) / x.std(0)
    expected = LogisticRegression(alpha=100, tol=1e-8).fit(standardized[rows], labels[rows])
    probe = LinearProbe(x.astype(np.float32), labels)
    weights = probe.fit_weights(rows, 0.01, initial=probe.fit_weights(rows, 0.001))
    np.testing.assert_allclose(weights[:-1], expected.coef_.T, atol=1e-4)
    np.testing.assert_allclose(weights[-1], expected.intercept_, atol=1e-2)
