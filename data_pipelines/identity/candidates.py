"""Proposes the pairs of videos that are worth comparing, a bounded number for each video.

Each time step gets a locality-sensitive hash. In each of several sort orders of the hashes, a step
is paired only with its immediate neighbors, so the cost does not grow with the number of similar
videos.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt64

from data_pipelines.identity.comparison import NOISE_LEVEL
from data_pipelines.identity.fingerprint import (
    LUMA,
    SAMPLE_RATE,
    create_projection,
    decode_fingerprint,
)

_HASH_WORDS = 4
_MAX_HAMMING_DISTANCE = 56
_NEIGHBOR_SHIFTS = (-2, -1, 0, 1)
_MOTION_LAG = 2
_CANDIDATES_PER_VIDEO = 4
_OFFSET_TOLERANCE = 3


class _HashedSteps(NamedTuple):
    """The time steps in which something moves, and each video's duration in samples."""

    hashes: UInt64[np.ndarray, "steps words"]
    video: Int[np.ndarray, " steps"]
    sample: Int[np.ndarray, " steps"]
    durations: Float[np.ndarray, " videos"]


def find_candidates(
    queries: Sequence[bytes], references: Sequence[bytes]
) -> Iterator[tuple[int, int, int]]:
    """Yields a query's index, a reference's, and the reference's sample at the query's start.

    Each query's likeliest come first. If both arguments are one object, no video is paired with
    itself.
    """
    if not queries or not references:
        return
    right = _hash_steps(references)
    left = right if queries is references else _hash_steps(queries)
    if not len(left.hashes) or not len(right.hashes):
        return
    matches = np.concatenate(list(_match_steps(left, right)))
    # Offsets that differ by one sample lead to the same comparison.
    bins = np.column_stack([matches[:, :2], matches[:, 2] // 2])
    _, first, inverse = np.unique(bins, True, True, axis=0)
    votes = np.bincount(inverse, _MAX_HAMMING_DISTANCE + 1 - matches[:, 3])
    offsets = np.bincount(inverse, matches[:, 2]) / np.bincount(inverse)
    rows = np.column_stack([matches[first, :2], offsets.round().astype(int)])
    rows = rows[np.lexsort((-votes, rows[:, 0]))]
    ranks = np.arange(len(rows)) - rows[:, 0].searchsorted(rows[:, 0])
    yield from map(tuple, rows[ranks < _CANDIDATES_PER_VIDEO].tolist())


def _hash_steps(fingerprints: Sequence[bytes]) -> _HashedSteps:
    hashes, samples, durations = [], [], []
    for fingerprint in fingerprints:
        signature = decode_fingerprint(fingerprint)
        luma = signature.samples[:, LUMA]
        lag = min(_MOTION_LAG, (len(luma) - 1) // 2)
        start, middle, end = (luma[i * lag : len(luma) - (2 - i) * lag] for i in range(3))
        motion = np.hstack([middle - start, end - middle])
        (moving,) = np.nonzero(np.vecdot(motion, motion) > NOISE_LEVEL**2)
        descriptors = np.hstack([_normalize_rows(part[moving]) for part in (middle, motion)])
        bits = descriptors @ create_projection(descriptors.shape[1], 64 * _HASH_WORDS) > 0
        hashes.append(np.packbits(bits, 1).view(np.uint64))
        samples.append(moving.astype(np.int32))
        durations.append(signature.duration * SAMPLE_RATE)
    video = np.arange(len(samples), dtype=np.int32).repeat(list(map(len, samples)))
    return _HashedSteps(np.concatenate(hashes), video, np.concatenate(samples), np.array(durations))


def _normalize_rows(rows: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)


def _match_steps(left: _HashedSteps, right: _HashedSteps) -> Iterator[Int[np.ndarray, "matches 4"]]:
    """Yields rows of two videos, their offset and the Hamming distance of two time steps."""
    for column in range(2 * _HASH_WORDS):
        keys = [side.hashes.view(np.uint32)[:, column] for side in (left, right)]
        order = keys[1].argsort(kind="stable")
        if left is right:
            positions = np.empty_like(order)
            positions[order] = np.arange(len(order))
        else:
            positions = keys[1][order].searchsorted(keys[0])
        for shift in _NEIGHBOR_SHIFTS:
            neighbors = order.take(positions + shift + (left is right and shift >= 0), mode="clip")
            distances = np.bitwise_count(left.hashes ^ right.hashes[neighbors]).sum(1, np.int32)
            (close,) = np.nonzero(distances <= _MAX_HAMMING_DISTANCE)
            query, reference = left.video[close], right.video[neighbors[close]]
            offsets = right.sample[neighbors[close]] - left.sample[close]
            duration_difference = right.durations[reference] - left.durations[query]
            is_nested = (
                np.abs(offsets - duration_difference / 2)
                <= np.abs(duration_difference) / 2 + _OFFSET_TOLERANCE
            )
            rows = np.column_stack([query, reference, offsets, distances[close]])
            yield rows[is_nested & ((query != reference) | (left is not right))]
