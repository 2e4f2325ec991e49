"""Decides whether one video is a copy, whole or trimmed, of another.

Two recordings from a fixed camera look alike, and two repetitions of an exercise also move alike.
What only a copy shares is its exact timing, and the residual: how each frame differs from the most
similar other frames of the same video. `benchmarks.copies` measures the thresholds' effect.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from data_pipelines.identity.fingerprint import (
    BRIGHTNESS,
    CHROMA,
    LUMA,
    SAMPLE_RATE,
    Signature,
    interpolate_rows,
)

Samples = Float[np.ndarray, "time columns"]
# Changes below this many gray levels are mostly codec noise, and get little weight.
NOISE_LEVEL = 0.3
_OFFSET_REFINEMENTS = np.linspace(-1.25, 1.25, 11)
_END_TOLERANCE_FRAMES = 1.2
_MAX_BRIGHTNESS_ERROR = 20
_MAX_LUMA_ERROR, _MAX_CHROMA_ERROR, _ABSOLUTE_TOLERANCE = 0.25, 0.2, 3
_WINDOW_SAMPLES, _NEIGHBOR_COUNT, _MIN_NEIGHBOR_DISTANCE = 128, 4, 3
# The residual similarity that a copy needs, by the seconds in which something moves. Two videos
# that also start and end together need less, because repetitions seldom do.
_MOVING_SECONDS = (0.25, 0.5, 1, 2, 4, 10)
_TRIMMED_THRESHOLDS = (0.995, 0.95, 0.85, 0.68, 0.55, 0.45)
_WHOLE_THRESHOLDS = (0.99, 0.92, 0.75, 0.52, 0.4, 0.35)
# Periodic motion leaves little residual. There, a copy is what keeps both poses and timing.
_MIN_MOTION_SIMILARITY, _LAG_WINDOW_SAMPLES = 0.7, 6
_SYNCHRONY_SECONDS, _MAX_SYNCHRONY_ERRORS = (0.75, 2, 4), (0.15, 0.25, 0.5)


class Comparison(NamedTuple):
    """The evidence for a copy. Similarities are at most 1.

    Attributes:
        offset: The seconds from the start of the first video to that of the second.
    """

    motion_similarity: float
    residual_similarity: float
    synchrony_error: float
    moving_seconds: float
    has_same_ends: bool
    offset: float = 0.0

    @property
    def is_copy(self) -> bool:
        thresholds = _WHOLE_THRESHOLDS if self.has_same_ends else _TRIMMED_THRESHOLDS
        threshold = np.interp(self.moving_seconds, _MOVING_SECONDS, thresholds, left=np.inf)
        limit = np.interp(self.moving_seconds, _SYNCHRONY_SECONDS, _MAX_SYNCHRONY_ERRORS, left=-1)
        is_synchronous = (
            self.motion_similarity >= _MIN_MOTION_SIMILARITY and self.synchrony_error <= limit
        )
        return bool(self.residual_similarity >= threshold or is_synchronous)


def compare_signatures(first: Signature, second: Signature, offset: int) -> Comparison | None:
    """Compares two videos, given that `second` starts about `offset` samples after `first`.

    Returns:
        None if neither lies within the other at that offset, or if their frames look different.
    """
    if first.duration < second.duration:
        swapped = compare_signatures(second, first, -offset)
        return swapped and swapped._replace(offset=-swapped.offset)
    start = _refine_offset(first.samples[:, LUMA], second.samples[:, LUMA], offset)
    margins = start / SAMPLE_RATE, first.duration - second.duration - start / SAMPLE_RATE
    fine, coarse = sorted((first.frame_period, second.frame_period))
    # Converting the frame rate adds or drops a frame at each end.
    tolerance = coarse * (_END_TOLERANCE_FRAMES + (coarse > 1.05 * fine))
    positions = np.arange(len(second.samples)) + start
    overlaps = (positions >= 0) & (positions <= len(first.samples) - 1)
    x, y = interpolate_rows(first.samples, positions[overlaps]), second.samples[overlaps]
    if len(x) < 2 or min(margins) < -tolerance or not _has_same_appearance(x, y):
        return None
    x, y = x[:, LUMA], y[:, LUMA]
    motion_similarity, moving_seconds = _correlate_changes(x, y)
    residual_similarity, _ = _correlate_changes(*_compute_residuals(x, y))
    return Comparison(
        motion_similarity,
        residual_similarity,
        _measure_synchrony_error(x, y),
        moving_seconds,
        max(margins) <= tolerance,
        start / SAMPLE_RATE,
    )


def _refine_offset(longer: Samples, shorter: Samples, offset: int) -> float:
    """Returns the fractional offset at which the largest changes of `shorter` agree best."""
    changes = np.diff(shorter, axis=0)
    indices = np.vecdot(changes, changes).argsort()[-_WINDOW_SAMPLES:]
    positions = (offset + _OFFSET_REFINEMENTS)[:, None] + indices
    is_inside = (positions >= 0) & (positions <= len(longer) - 2)
    before, after = (interpolate_rows(longer, is_inside * positions + k) for k in (0, 1))
    products, weights = _weigh_changes(after - before, changes[indices])
    similarities = (is_inside * products).sum(1) / ((is_inside * weights).sum(1) + 1)
    return offset + float(_OFFSET_REFINEMENTS[similarities.argmax()])


def _weigh_changes(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pair of rows' weighted similarity, and its weight.

    A weight is at most 1, so one shared cut or fade cannot outweigh the rest.
    """
    energy = (np.vecdot(x, x) + np.vecdot(y, y)) / 2
    return np.vecdot(x, y) / (energy + NOISE_LEVEL**2), energy / (energy + NOISE_LEVEL**2)


def _correlate_changes(x: Samples, y: Samples) -> tuple[float, float]:
    """Returns the mean similarity of two series' changes, and the seconds that have a change."""
    products, weights = _weigh_changes(np.diff(x, axis=0), np.diff(y, axis=0))
    return float(products.sum() / (weights.sum() + 1e-6)), float(weights.sum()) / SAMPLE_RATE


def _has_same_appearance(x: Samples, y: Samples) -> bool:
    def is_close(columns: slice, relative_tolerance: float) -> bool:
        error, norm = (
            np.sqrt(np.vecdot(z, z).mean()) for z in ((x - y)[:, columns], x[:, columns])
        )
        return error <= _ABSOLUTE_TOLERANCE + relative_tolerance * norm

    return (
        np.abs(x - y)[:, BRIGHTNESS].mean() <= _MAX_BRIGHTNESS_ERROR
        and is_close(LUMA, _MAX_LUMA_ERROR)
        and is_close(CHROMA, _MAX_CHROMA_ERROR)
    )


def _measure_synchrony_error(x: Samples, y: Samples) -> float:
    """Returns the jitter of the local time lag in ms, times the fraction of unshared variance."""
    x, y = x - x.mean(0), y - y.mean(0)
    unshared = np.square(x - y).sum() / (np.square(x).sum() + np.square(y).sum() + 1e-6)
    velocity = np.gradient((x + y) / 2, axis=0)
    # A least-squares lag is a sum of `products` over a sum of `energies`.
    products, energies = np.vecdot(x - y, velocity), np.vecdot(velocity, velocity) + 1e-6
    products -= energies * products.sum() / energies.sum()
    window = np.ones(min(_LAG_WINDOW_SAMPLES, len(x)))
    products, energies = (np.convolve(terms, window, "valid") for terms in (products, energies))
    jitter = np.sqrt((products**2 / energies).sum() / energies.sum()) * 1000 / SAMPLE_RATE
    return float(jitter * unshared)


def _compute_residuals(x: Samples, y: Samples) -> Float[np.ndarray, "2 time columns"]:
    """Subtracts from each sample its best affine prediction from similar samples at other times."""
    windows, residuals = np.array_split(np.stack([x, y]), -(-len(x) // _WINDOW_SAMPLES), 1), []
    for pair in windows:
        pair = pair - pair.mean(1, keepdims=True)
        mean, indices = pair.mean(0), np.arange(pair.shape[1])
        distances = np.vecdot(mean, mean) - 2 * mean @ mean.T
        is_adjacent = np.abs(indices[:, None] - indices) <= _MIN_NEIGHBOR_DISTANCE
        neighbors = np.where(is_adjacent, np.inf, distances).argsort(1)[:, :_NEIGHBOR_COUNT]
        offsets = mean[neighbors] - mean[:, None]
        gram = offsets @ offsets.mT
        ridge = 0.01 * np.linalg.trace(gram)[:, None, None] + 1e-6
        # A very short video has too few neighbors. A large ridge term gives the others no weight.
        ridge = ridge + 1e9 * np.take_along_axis(is_adjacent, neighbors, 1)[..., None]
        identity = np.eye(neighbors.shape[1])
        weights = np.linalg.solve(gram + ridge * identity, identity.sum(1))
        weights /= weights.sum(1, keepdims=True)
        residuals.append(pair - np.einsum("nk,pnkd->pnd", weights, pair[:, neighbors]))
    return np.concatenate(residuals, 1)
