"""The linear probe: logistic regression that processes its features in chunks."""

import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import scipy
import threadpoolctl
from jaxtyping import Bool, Float, Int

from data_pipelines.holdout import create_folds
from data_pipelines.identity.copies import group_copies
from data_pipelines.videos import Video, has_segments

_INVERSE_REGULARIZATIONS = (0.001, 0.01, 0.1, 1.0)
_DEFAULT_INVERSE_REGULARIZATION = 0.1
_MAX_FOLD_COUNT = 5
# Cross-validation uses at most this many rows, and folds whose rows total at most twice that.
_MAX_SELECTION_ROWS = 25_000
_CHUNK_SIZE = 2048
# Wider features are fitted in the span of the rows, if that at least halves their width.
_MAX_NARROW_WIDTH = 1024
_ABSENT_CLASS_BIAS = -1e4
Indices = Int[np.ndarray, " rows"]


@dataclasses.dataclass
class LinearProbe:
    """Fits subsets of the training features without copying them.

    Attributes:
        labels: Class indices.
        groups: Rows with the same value are copies, of which cross-validation uses one.
        folds: The rows to fit on and to score on in cross-validation, in place of stratified ones.
    """

    features: Float[np.ndarray, "n d"]
    labels: Int[np.ndarray, " n"]
    groups: Int[np.ndarray, " n"] | None = None
    folds: Sequence[tuple[Indices, Indices]] | None = None

    @staticmethod
    def from_videos(
        features: Float[np.ndarray, "n d"], labels: Int[np.ndarray, " n"], videos: Sequence[Video]
    ) -> "LinearProbe":
        """Returns a probe whose cross-validation never separates copies or neighbors."""
        if has_segments(videos):
            return LinearProbe(features, labels, folds=create_folds(videos, _MAX_FOLD_COUNT))
        return LinearProbe(features, labels, np.array(group_copies(videos)))

    def __post_init__(self) -> None:
        chunks, row_count = list(_split_chunks(np.arange(len(self.labels)))), len(self.labels)
        mean = sum(self.features[chunk].sum(0, float) for chunk in chunks) / row_count
        variance = sum(np.square(self.features[c] - mean).sum(0) for c in chunks) / row_count
        self._mean, self._scale = np.float32(mean), np.float32(1 / np.sqrt(variance + 1e-12))
        self._basis: Float[np.ndarray, "d n"] | None = None
        if self.features.shape[1] > max(_MAX_NARROW_WIDTH, 2 * row_count):
            standardized = self._standardize_features(self.features).astype(np.float32)
            self._basis, triangular = scipy.linalg.qr(standardized.T, True, mode="economic")
            self._coordinates = np.ascontiguousarray(triangular.T)

    def score_predictions(
        self, test: Float[np.ndarray, "m d"], targets: Indices
    ) -> Bool[np.ndarray, " m"]:
        """Fits all rows, and returns which predictions for `test` are correct."""
        weights = self.fit_weights(np.arange(len(self.labels)), self.select_regularization())
        return self._predict_classes(weights, test) == targets

    def fit_dense_layer(
        self, inverse_regularization: float, class_count: int
    ) -> tuple[Float[np.ndarray, "d classes"], Float[np.ndarray, " classes"]]:
        """Fits all rows, and returns a kernel and a bias for features that are not standardized."""
        weights = self.fit_weights(np.arange(len(self.labels)), inverse_regularization)
        weights = np.pad(weights, ((0, 0), (0, class_count - weights.shape[1])))
        kernel = weights[:-1] * np.reshape(self._scale, (-1, 1))
        bias = weights[-1] - self._mean @ kernel
        bias[np.bincount(self.labels, minlength=class_count) == 0] = _ABSENT_CLASS_BIAS
        return kernel.astype(np.float32), bias.astype(np.float32)

    def score_few_labels(
        self, test: Float[np.ndarray, "m d"], targets: Indices, rows_per_class: int, seed: int
    ) -> Bool[np.ndarray, " m"]:
        """`score_predictions` with random rows of each class, which are too few to tune on."""
        order = np.random.default_rng(seed).permutation(len(self.labels))
        labels = self.labels[order]
        rows = np.concatenate([order[labels == c][:rows_per_class] for c in np.unique(labels)])
        weights = self.fit_weights(rows, _DEFAULT_INVERSE_REGULARIZATION)
        return self._predict_classes(weights, test) == targets

    def select_regularization(self) -> float:
        """Returns the inverse regularization strength with the best cross-validated accuracy."""
        if not (folds := self._list_folds()):
            return _DEFAULT_INVERSE_REGULARIZATION
        correct_counts = dict.fromkeys(_INVERSE_REGULARIZATIONS, 0)
        for train, held_out in folds[: 2 * _MAX_SELECTION_ROWS // sum(map(len, folds[0]))]:
            weights = None
            for candidate in _INVERSE_REGULARIZATIONS:
                weights = self.fit_weights(train, candidate, weights)
                predictions = self._predict_classes(weights, self.features[held_out])
                correct_counts[candidate] += (predictions == self.labels[held_out]).sum()
        return max(correct_counts, key=correct_counts.__getitem__)

    def _list_folds(self) -> list[tuple[Indices, Indices]]:
        from sklearn.model_selection import StratifiedKFold  # scikit-learn is slow to import.

        if self.folds is not None:
            stride = -(-len(self.labels) // _MAX_SELECTION_ROWS)
            return [(train[::stride], held_out[::stride]) for train, held_out in self.folds]
        rows = np.arange(len(self.labels))
        if self.groups is not None:
            rows = np.sort(np.unique(self.groups, return_index=True)[1])
        rows = rows[:: -(-len(rows) // _MAX_SELECTION_ROWS)]
        class_sizes = np.unique(self.labels[rows], return_counts=True)[1]
        fold_count = min(_MAX_FOLD_COUNT, class_sizes.min().item())
        if fold_count < 2:
            return []
        # Unshuffled folds keep the clips of one recording, which have adjacent names, together.
        folds = StratifiedKFold(fold_count).split(rows, self.labels[rows])
        return [(rows[train], rows[held_out]) for train, held_out in folds]

    def fit_weights(
        self, rows: Indices, inverse_regularization: float, initial: np.ndarray | None = None
    ) -> Float[np.ndarray, "d+1 classes"]:
        """Minimizes the summed cross-entropy plus |weights|² / (2 `inverse_regularization`).

        The last row of the result is the bias.
        """
        # The gradient of the cross-entropy is in the span of the rows, so the minimum is too.
        # Coordinates in an orthonormal basis of that span preserve the logits and the penalty.
        if (basis := self._basis) is None:
            return self._minimize_objective(rows, inverse_regularization, initial)
        start = None if initial is None else _transform_kernel(basis.T, initial)
        return _transform_kernel(
            basis, self._minimize_objective(rows, inverse_regularization, start)
        )

    def _minimize_objective(
        self, rows: Indices, inverse_regularization: float, initial: np.ndarray | None
    ) -> np.ndarray:
        shape = self._read_inputs(rows[:1]).shape[1] + 1, self.labels.max() + 1

        def compute_objective(
            flat: np.ndarray, pool: ThreadPoolExecutor
        ) -> tuple[float, np.ndarray]:
            weights, gradient = flat.reshape(shape), np.zeros(shape)
            gradient[:-1] = weights[:-1] / inverse_regularization
            loss, weights32 = (weights * gradient).sum() / 2, weights.astype(np.float32)
            map_chunks = pool.map if len(rows) > _CHUNK_SIZE else map
            for chunk_loss, chunk_gradient in map_chunks(
                lambda chunk: self._compute_cross_entropy(weights32, chunk), _split_chunks(rows)
            ):
                loss += chunk_loss
                gradient += chunk_gradient
            return loss / len(rows), gradient.ravel() / len(rows)

        start = (np.zeros(shape) if initial is None else initial).ravel()
        options = {"gtol": 1e-4, "ftol": 1e-7, "maxiter": 1000}
        minimize = scipy.optimize.minimize  # Imported first, so that the thread limit covers it.
        # The thread pools of NumPy and SciPy oversubscribe the cores, which is ten times slower.
        with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(joblib.cpu_count()) as pool:
            result = minimize(compute_objective, start, (pool,), "L-BFGS-B", True, options=options)
        return result.x.reshape(shape)

    def _compute_cross_entropy(
        self, weights: np.ndarray, rows: Indices
    ) -> tuple[float, np.ndarray]:
        """Returns the summed cross-entropy of `rows`, and its gradient."""
        x = self._read_inputs(rows)
        targets = np.arange(len(rows)), self.labels[rows]
        log_probabilities = scipy.special.log_softmax(x @ weights[:-1] + weights[-1], 1)
        errors = np.exp(np.maximum(log_probabilities, -40))  # Denormals would slow the product.
        errors[targets] -= 1
        loss = -log_probabilities[targets].sum(dtype=float)
        return loss, np.vstack([x.T @ errors, errors.sum(0)])

    def _read_inputs(self, rows: Indices) -> np.ndarray:
        if self._basis is None:
            return self._standardize_features(self.features[rows])
        return self._coordinates[rows]

    def _predict_classes(self, weights: np.ndarray, x: np.ndarray) -> Indices:
        chunks = (self._standardize_features(x[rows]) for rows in _split_chunks(np.arange(len(x))))
        return np.concatenate([(chunk @ weights[:-1] + weights[-1]).argmax(1) for chunk in chunks])

    def _standardize_features(self, x: np.ndarray) -> np.ndarray:
        return (x - self._mean) * self._scale


def _transform_kernel(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Multiplies all rows of `weights` but the bias by `matrix`."""
    return np.vstack([matrix @ weights[:-1].astype(np.float32), weights[-1]], dtype=np.float32)


def _split_chunks(rows: Indices) -> Iterator[Indices]:
    return (rows[start : start + _CHUNK_SIZE] for start in range(0, len(rows), _CHUNK_SIZE))
