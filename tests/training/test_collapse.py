import numpy as np
import pytest

from temporal_jax.training.collapse import (
    CollapseDetector,
    TrainingError,
    compute_effective_rank,
    compute_embedding_std,
)

EMBEDDINGS = np.random.default_rng(0).normal(size=(32, 3, 8))


@pytest.mark.parametrize(
    ("points", "std", "rank"),
    [(np.concatenate([np.eye(4), -np.eye(4)])[:, None] * 3 + 7, 3, 4), (np.ones((4, 3, 2)), 0, 0)],
)
def test_statistics_match_known_values(points, std, rank):
    assert compute_embedding_std(points) == pytest.approx(std)
    assert compute_effective_rank(points) == pytest.approx(rank)


@pytest.mark.parametrize(
    ("collapsed", "cause"),
    [(EMBEDDINGS * 0.01, "spread"), (EMBEDDINGS[..., :1] * np.ones(8), "one line")],
)
def test_lasting_collapse_raises(collapsed, cause):
    detector = CollapseDetector()
    detector.check_embeddings(1, EMBEDDINGS, 0.05, False)
    detector.check_embeddings(10, collapsed, 0.05, False)
    assert detector.collapse_start_step == 10
    with pytest.raises(TrainingError, match=cause):
        detector.check_embeddings(60, collapsed, 0.05, False)


def test_transient_collapse_raises_only_on_last_step():
    detector = CollapseDetector()
    for step, scale in [(1, 1), (10, 0.01), (20, 1), (100, 0.01)]:
        detector.check_embeddings(step, EMBEDDINGS * scale, 0.05, False)
    with pytest.raises(TrainingError):
        detector.check_embeddings(101, EMBEDDINGS * 0.01, 0.05, True)


def test_zero_ratio_disables_check():
    assert CollapseDetector().check_embeddings(1, EMBEDDINGS * 0, 0, True)["embedding_spread"] == 0
