"""Locates videos and segments on time axes that a recording shares with all its copies."""

import bisect
import collections
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from data_pipelines.identity.candidates import find_candidates
from data_pipelines.identity.comparison import compare_signatures
from data_pipelines.identity.fingerprint import decode_fingerprint, read_duration
from data_pipelines.videos import Video

# The alignment of a re-encoded copy is about this precise.
_ALIGNMENT_SECONDS = 0.05
_ROUNDING_SECONDS = 1e-6


class Span(NamedTuple):
    """A range of seconds on the time axis of `group`.

    Attributes:
        end: Infinite for a whole video without a fingerprint.
        error: How far the range may be misaligned.
    """

    group: int
    start: float
    end: float
    error: float = _ROUNDING_SECONDS


class SpanIndex:
    """Finds a span that overlaps a given one, in logarithmic time."""

    def __init__(self, spans: Sequence[Span]) -> None:
        by_group = collections.defaultdict(list)
        for index, span in enumerate(spans):
            start, end = _shrink_span(span)
            by_group[span.group].append((start, end, index))
        self._starts, self._latest_ends = {}, {}
        for group, rows in by_group.items():
            rows.sort()
            self._starts[group] = [start for start, _, _ in rows]
            self._latest_ends[group] = list(itertools.accumulate((row[1:] for row in rows), max))

    def find_overlap(self, span: Span, gap: float = 0.0) -> int | None:
        """Returns the index of a span that overlaps `span`, or is closer to it than `gap`."""
        start, end = _shrink_span(span)
        if count := bisect.bisect_left(self._starts.get(span.group, ()), end + gap):
            latest_end, index = self._latest_ends[span.group][count - 1]
            return index if latest_end > start - gap else None
        return None


def locate_spans(videos: Sequence[Video], exact: bool = False) -> list[Span]:
    """Returns the span of each video. With `exact`, only identical bytes make a copy."""
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    identical, first_indices = DisjointSet(range(len(videos))), dict[object, int]()
    for index, video in enumerate(videos):
        for key in ("path", video.path), ("digest", video.digest), ("frames", video.fingerprint):
            if key[1] and not (exact and key[0] == "frames"):
                identical.merge(index, first_indices.setdefault(key, index))
    fingerprints = {
        identical[index]: video.fingerprint
        for index, video in enumerate(videos)
        if video.fingerprint and not exact
    }
    roots = sorted(fingerprints, key=fingerprints.__getitem__)
    alignments = _align_recordings(tuple(fingerprints[root] for root in roots))
    placements = {root: (roots[i], t) for root, (i, t) in zip(roots, alignments, strict=True)}
    spans, groups = [], dict[int, int]()
    for index, video in enumerate(videos):
        root, offset = placements.get(identical[index], (identical[index], 0.0))
        duration = read_duration(video.fingerprint) if video.fingerprint else math.inf
        # The fingerprint of a damaged or time-lapse video is shorter than the video.
        start, end = video.segment or (0.0, math.inf if root == identical[index] else duration)
        error = _ROUNDING_SECONDS if root == identical[index] else _ALIGNMENT_SECONDS
        spans.append(
            Span(groups.setdefault(root, len(groups)), start + offset, end + offset, error)
        )
    return spans


def find_overlaps(queries: Sequence[Video], references: Sequence[Video]) -> dict[int, int]:
    """Maps the index of each query that shares frames with a reference to the index of one."""
    overlaps = {}
    for exact in (False, True):  # An overlap within identical files comes last, and so prevails.
        spans = locate_spans([*references, *queries], exact)
        index = SpanIndex(spans[: len(references)])
        for position, span in enumerate(spans[len(references) :]):
            if (match := index.find_overlap(span)) is not None:
                overlaps[position] = match
    return dict(sorted(overlaps.items()))


def _shrink_span(span: Span) -> tuple[float, float]:
    margin = min(span.error, (span.end - span.start) / 4)
    return span.start + margin, span.end - margin


@functools.lru_cache(4)
def _align_recordings(fingerprints: tuple[bytes, ...]) -> list[tuple[int, float]]:
    """Returns the longest recording that copies connect each to, and its start within that."""
    decode = functools.lru_cache(4)(lambda index: decode_fingerprint(fingerprints[index]))
    neighbors: dict[int, dict[int, float]] = collections.defaultdict(dict)
    for i, j, offset in find_candidates(fingerprints, fingerprints) if fingerprints[1:] else ():
        if j not in neighbors[i]:
            comparison = compare_signatures(decode(j), decode(i), offset)
            if comparison and comparison.is_copy:
                neighbors[j][i], neighbors[i][j] = comparison.offset, -comparison.offset
    placements: dict[int, tuple[int, float]] = {}
    for root in sorted(range(len(fingerprints)), key=lambda i: -read_duration(fingerprints[i])):
        queue = collections.deque([(root, 0.0)])
        while queue:
            index, start = queue.popleft()
            if index not in placements:
                placements[index] = root, start
                queue.extend((other, start + t) for other, t in neighbors[index].items())
    return [placements[index] for index in range(len(fingerprints))]
