"""Reduces the rows' vectors to a 2D map, and to a size that a page can hold."""

import numpy as np
import threadpoolctl
from jaxtyping import Float, Int8

from temporal_jax.evaluation.knn import find_neighbors
from temporal_jax.exploration.clustering import sample_rows

_MAX_VALUE_COUNT, _MIN_FEATURE_COUNT, _BASIS_SAMPLE_SIZE = 16_000_000, 32, 10_000
_MAP_FEATURE_COUNT, _MIN_TSNE_ROWS, _LANDMARK_COUNT, _NEIGHBOR_COUNT = 50, 10, 2500, 5


def compute_map(vectors: Float[np.ndarray, "rows d"]) -> Float[np.ndarray, "rows 2"]:
    """Returns coordinates from 0 to 1, in time linear in the number of rows.

    t-SNE positions a sample of landmarks. Each other row lies among its nearest landmarks.
    """
    features = _project_vectors(vectors, _MAP_FEATURE_COUNT)
    landmarks = sample_rows(len(features), _LANDMARK_COUNT)
    if (
        len(features) < _MIN_TSNE_ROWS
        or features.shape[1] < 2
        or not features[landmarks].std(0).any()
    ):
        points = _project_vectors(features, 2)
        points = np.pad(points, ((0, 0), (0, 2 - points.shape[1])))
    else:
        from sklearn import manifold  # scikit-learn is slow to import.

        perplexity = min(30, len(landmarks) / 4)
        tsne = manifold.TSNE(perplexity=perplexity, max_iter=500, angle=0.7, random_state=0)
        with threadpoolctl.threadpool_limits(1):  # The result would depend on the thread count.
            points = tsne.fit_transform(features[landmarks])
        if len(landmarks) < len(features):
            points = _interpolate_points(features, landmarks, points)
    low, extent = points.min(0), np.ptp(points, axis=0)
    return np.where(extent > 0, (points - low) / np.where(extent > 0, extent, 1), 0.5)


def quantize_vectors(vectors: Float[np.ndarray, "rows d"]) -> Int8[np.ndarray, "rows features"]:
    """Returns vectors with about the same cosine similarities. Each has its own scale."""
    reduced = _project_vectors(vectors, max(_MIN_FEATURE_COUNT, _MAX_VALUE_COUNT // len(vectors)))
    scales = 127 / np.maximum(np.abs(reduced).max(1, keepdims=True), 1e-12)
    return np.rint(reduced * scales).astype(np.int8)


def _project_vectors(vectors: np.ndarray, feature_count: int) -> np.ndarray:
    """Keeps the principal axes through the origin, which best preserve dot products."""
    if vectors.shape[1] <= feature_count:
        return vectors
    sample = vectors[sample_rows(len(vectors), _BASIS_SAMPLE_SIZE)]
    if len(sample) < vectors.shape[1]:
        return vectors @ np.linalg.svd(sample, full_matrices=False).Vh[:feature_count].T
    return vectors @ np.linalg.eigh(sample.T @ sample).eigenvectors[:, ::-1][:, :feature_count]


def _interpolate_points(
    features: np.ndarray, landmarks: np.ndarray, anchors: np.ndarray
) -> np.ndarray:
    distances, indices = find_neighbors(features[landmarks], features, _NEIGHBOR_COUNT)
    neighbors, radius = anchors[indices], 0.05 * anchors.std() + 1e-12
    # The mean of landmarks in separate groups would lie in the empty area between those.
    separations = np.square((neighbors - neighbors[:, :1]) / radius).sum(2)
    weights = 1 / (distances + 1e-6) / (1 + separations)
    points = (weights[..., None] * neighbors).sum(1) / weights.sum(1, keepdims=True)
    # Rows with the same landmarks would otherwise hide each other.
    points += np.random.default_rng(0).normal(0, radius / 3, points.shape)
    points[landmarks] = anchors
    return points
