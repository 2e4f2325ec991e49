"""Labeled features for the tests of classifiers."""

import numpy as np


def create_clusters(count, noise_std, seed):
    """Returns features around three centers, and their class names."""
    labels = np.arange(count) % 3
    x = 5 + np.eye(6)[labels] + noise_std * np.random.default_rng(seed).normal(size=(count, 6))
    return x, np.array(["ant", "bee", "cat"])[labels]
