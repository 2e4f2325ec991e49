import collections
import math

import numpy as np

from temporal_jax.evaluation.knn import score_neighbors
from tests.evaluation.clusters import create_clusters


def test_scores_match_brute_force():
    (gallery, labels), (queries, targets) = create_clusters(60, 1, 0), create_clusters(40, 1, 1)
    expected, centered = collections.Counter(), gallery - gallery.mean(0)
    for query, target in zip(queries - gallery.mean(0), targets, strict=True):
        cosines = [query @ row / np.linalg.norm(query) / np.linalg.norm(row) for row in centered]
        order, votes = np.argsort(cosines)[::-1], collections.Counter()
        for index in order[:20]:
            votes[labels[index]] += math.exp(cosines[index] / 0.07)
        expected["knn_top1"] += votes.most_common(1)[0][0] == target
        for rank in (1, 5, 10, 20, 50):
            expected[f"recall_at_{rank}"] += target in labels[order[:rank]]
    is_correct = score_neighbors(gallery, labels, queries, targets)
    assert {name: values.sum() for name, values in is_correct.items()} == dict(expected)
