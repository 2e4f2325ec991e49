"""Classifiers and regressors for frames, fast enough to fit a dozen for each trial of a sweep.

For a frame with k objects, a classifier makes k predictions, and each object among them counts.
"""

import warnings

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

_WHITENING_DAMPING = 0.1
_QUERY_CHUNK_SIZE = 1024
Matrix = Float[np.ndarray, "frames columns"]
Labels = Int[np.ndarray, "frames k"]


def whiten_features(x: Matrix, is_train: Bool[np.ndarray, " frames"]) -> Matrix:
    """Standardizes and partially whitens by the training rows, so that fitting converges fast."""
    x = x - x[is_train].mean(0)
    train = x[is_train]
    covariance = (train.T @ train / len(train)).astype(np.float64)
    scale = 1 / np.sqrt(covariance.diagonal() + 1e-10)
    correlation = covariance * scale * scale[:, None]
    factor = np.linalg.cholesky(correlation + _WHITENING_DAMPING * np.eye(len(scale)))
    return x @ scipy.linalg.solve_triangular(factor, np.diag(scale), lower=True).T.astype(x.dtype)


def predict_logistic(train: Matrix, labels: Labels, queries: Matrix) -> Labels:
    from sklearn import exceptions, linear_model  # scikit-learn is slow to import.

    model = linear_model.LogisticRegression(tol=3e-4, max_iter=200)
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        model.fit(np.repeat(train, labels.shape[1], 0), labels.ravel())
    return model.classes_[select_top_classes(model.decision_function(queries), labels.shape[1])]


def predict_nearest(train: Matrix, labels: Labels, queries: Matrix) -> Labels:
    """Returns the labels of the nearest training frame, by Euclidean distance.

    Binary frames have many ties, so a different search would change the raw-pixel baseline.
    """
    mean = train.mean(0)
    train = train - mean
    half_squared_norms = np.square(train).sum(1) / 2
    chunks = np.split(queries, range(_QUERY_CHUNK_SIZE, len(queries), _QUERY_CHUNK_SIZE))
    indices = [((chunk - mean) @ train.T - half_squared_norms).argmax(1) for chunk in chunks]
    return labels[np.concatenate(indices)]


def predict_ridge(train: Matrix, targets: Matrix, queries: Matrix) -> Matrix:
    """Returns the predictions of ridge regression on standardized features."""
    feature_mean, target_mean = train.mean(0), targets.mean(0)
    train = train - feature_mean
    gram = (train.T @ train).astype(np.float64)
    gram += np.diag(1e-3 * gram.diagonal() + 1e-10 * len(train))
    solution = np.linalg.solve(gram, train.T @ (targets - target_mean).astype(train.dtype))
    return (queries - feature_mean) @ solution.astype(queries.dtype) + target_mean


def to_multi_hot(labels: Labels) -> Matrix:
    return np.eye(labels.max() + 1, dtype=np.float32)[labels].sum(1)


def select_top_classes(scores: Matrix, count: int) -> Labels:
    return np.argsort(-scores, 1)[:, :count]


def compute_recall(predictions: Labels, labels: Labels) -> Float[np.ndarray, " frames"]:
    """Returns the fraction of each frame's objects that were predicted."""
    return (labels[:, :, None] == predictions[:, None]).any(2).mean(1)
