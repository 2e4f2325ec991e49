"""Time ranges of recordings with their embeddings, and the search among them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from temporal_jax.evaluation.knn import compute_mean

# Each recording has its own range of one integer axis, so that one sorted array holds all times.
_MILLISECONDS_PER_RECORDING = 1 << 40
_MAX_MILLISECONDS = _MILLISECONDS_PER_RECORDING - 2


class Span(NamedTuple):
    """A time range of the recording at `recording_index`, in seconds."""

    recording_index: int
    start: float
    end: float


class Match(NamedTuple):
    row_index: int
    similarity: float


def to_positions(recording_indices: np.ndarray | int, seconds: np.ndarray | float) -> np.ndarray:
    """Maps times to an axis of milliseconds on which recordings neither overlap nor touch."""
    # Rounding twice gives `3 * 0.1 + 0.0125` and `0.3125` the same millisecond.
    bounded = np.minimum(seconds, _MAX_MILLISECONDS / 1000)
    milliseconds = np.rint(1000 * np.round(bounded, 6)).astype(np.int64)
    return np.asarray(recording_indices, np.int64) * _MILLISECONDS_PER_RECORDING + milliseconds


def from_positions(positions: Int[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the recording indices and the seconds. It inverts `to_positions`."""
    indices, milliseconds = np.divmod(positions, _MILLISECONDS_PER_RECORDING)
    return indices, np.where(milliseconds >= _MAX_MILLISECONDS, np.inf, milliseconds / 1000)


class Moments:
    """Rows in order of recording and start. The constructor may modify `embeddings` in place.

    Attributes:
        recording_indices: The recording of each row.
        start, end: Its bounds in seconds. A whole video of unknown duration ends at infinity.
        start_positions, end_positions: The same, on the axis of `to_positions`.
        vectors: Its embedding, centered and of unit length.
        source_indices: Its index in the constructor's arguments.
    """

    def __init__(
        self,
        recording_indices: Int[np.ndarray, " rows"],
        start: Float[np.ndarray, " rows"],
        end: Float[np.ndarray, " rows"],
        embeddings: Float[np.ndarray, "rows features"],
    ) -> None:
        self.source_indices = order = np.lexsort((end, start, recording_indices))
        self.recording_indices = recording_indices[order]
        self.start, self.end = start[order], end[order]
        self.start_positions = to_positions(self.recording_indices, self.start)
        self.end_positions = to_positions(self.recording_indices, self.end)
        self._latest_end_positions = np.maximum.accumulate(self.end_positions)
        is_sorted = (np.diff(order) == 1).all()
        ordered = embeddings if is_sorted else embeddings[order]
        self.vectors = np.require(ordered, np.float32, ["C", "W"])
        self._mean = compute_mean(self.vectors)
        self.vectors -= self._mean
        _normalize_in_place(self.vectors)

    def __len__(self) -> int:
        return len(self.start)

    def get_span(self, row_index: int) -> Span:
        start, end = float(self.start[row_index]), float(self.end[row_index])
        return Span(int(self.recording_indices[row_index]), start, end)

    def normalize_embeddings(self, embeddings: Float[np.ndarray, "n features"]) -> np.ndarray:
        """Returns other embeddings of the same model, transformed as `vectors` were."""
        return _normalize_in_place((embeddings - self._mean).astype(np.float32))

    def find_overlapping_rows(self, span: Span) -> Int[np.ndarray, " n"]:
        """Returns the indices of the rows that share at least a millisecond with `span`."""
        return self._find_rows_between(*to_positions(span.recording_index, np.array(span[1:])))

    def find_matches(
        self, query_vectors: Float[np.ndarray, "n features"], count: int, excluded: Span | None
    ) -> list[Match]:
        """Returns up to `count` rows by descending cosine similarity to the mean query vector.

        The search is exact. No match overlaps `excluded` or a better match.
        """
        query = _normalize_in_place(query_vectors.mean(0, keepdims=True))[0]
        similarities = self.vectors @ query
        is_suppressed = np.zeros(len(self), bool)
        if excluded:
            is_suppressed[self.find_overlapping_rows(excluded)] = True
        candidates = np.flatnonzero(~is_suppressed)
        matches: list[Match] = []
        for index in map(int, candidates[np.argsort(-similarities[candidates])]):
            if len(matches) == count:
                break
            if not is_suppressed[index]:
                matches.append(Match(index, float(similarities[index].clip(-1, 1))))
                bounds = self.start_positions[index], self.end_positions[index]
                is_suppressed[self._find_rows_between(*bounds)] = True
        return matches

    def partition_time(self) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
        """Returns the start and end position of each row's exclusive part, which may be empty.

        Consecutive rows that overlap meet in the middle of their overlap.
        """
        start, end = self.start_positions.copy(), self.end_positions.copy()
        start[1:] += np.maximum(0, np.minimum(end[:-1], end[1:]) - start[1:]) // 2
        start = np.minimum.accumulate(start[::-1])[::-1]  # For rows that contain other rows.
        end[:-1] = np.minimum(end[:-1], start[1:])
        return start, end

    def _find_rows_between(self, start: int, end: int) -> np.ndarray:
        first = self._latest_end_positions.searchsorted(start, "right")
        stop = self.start_positions.searchsorted(end)
        return first + np.flatnonzero(self.end_positions[first:stop] > start)


def _normalize_in_place(vectors: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors /= np.where(norms > 0, norms, 1)[:, None]
    return vectors
