import itertools

import numpy as np
import pytest

from temporal_jax.timeline.smoothing import decode_classes, segment_windows


@pytest.mark.parametrize("penalty", [0, 0.5, 2, 50])
def test_decoding_equals_exhaustive_search(penalty):
    for seed in range(10):
        probabilities = np.random.default_rng(seed).dirichlet([0.5] * 3, 6)

        def score_path(path, probabilities=probabilities):
            switch_count = np.count_nonzero(np.diff(path))
            return np.log(probabilities[range(6), path]).sum() - penalty * switch_count

        expected = max(itertools.product(range(3), repeat=6), key=score_path)
        assert tuple(decode_classes(probabilities, penalty)) == expected


def test_segments_partition_bounds():
    first_class = np.array([0.9, 0.4, 0.8, 0.1, 0.1, 0.1])
    probabilities = np.stack([first_class, 1 - first_class], 1)
    segments = segment_windows(np.arange(6) + 10.5, probabilities, (10, 16.2), 1.0)
    np.testing.assert_allclose(segments, [(10, 13, 0, 0.7), (13, 16.2, 1, 0.9)])
