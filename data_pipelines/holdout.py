"""Divides segments by recording, or else by blocks of time with a gap between the sides."""

import collections
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from data_pipelines.identity.spans import Span, SpanIndex, locate_spans
from data_pipelines.videos import Video

Indices = Int[np.ndarray, " rows"]
_HOLDOUT_FRACTION, _MIN_FRACTION, _MAX_FRACTION = 0.25, 0.1, 0.4
_MIN_RECORDING_COUNT = 3
_BLOCK_COUNT = 20
# The gap is the shorter of these seconds, and this fraction of a recording's labeled extent.
_GAP_SECONDS, _GAP_FRACTION = 5.0, 0.02
# A segment that covers more of its recording is never held out, because it overlaps most others.
_MAX_HELD_OUT_EXTENT = 0.5


def split_segments(videos: Sequence[Video]) -> tuple[list[Video], list[Video]]:
    """Returns the segments to train on, and about a quarter to score.

    Segments in a gap are on neither side. Nor are held-out ones whose class has no other.
    """
    timeline, labels = _Timeline(videos), [video.label for video in videos]
    recordings = timeline.list_recordings()
    train, held_out = _select_units(timeline, recordings, labels)
    if not (
        len(recordings) >= _MIN_RECORDING_COUNT
        and _MIN_FRACTION <= len(held_out) / len(videos) <= _MAX_FRACTION
        and len({labels[row] for row in held_out}) >= max(2, len(set(labels)) / 2)
    ):
        by_time = _select_units(timeline, timeline.list_blocks(), labels)
        train, held_out = by_time if by_time[1] else (train, held_out)
    return [videos[row] for row in train], [videos[row] for row in held_out]


def create_folds(videos: Sequence[Video], fold_count: int = 5) -> list[tuple[Indices, Indices]]:
    """Returns the indices to fit on and to score on, for up to `fold_count` folds of segments."""
    timeline = _Timeline(videos)
    units = timeline.list_recordings()
    if len(units) < _MIN_RECORDING_COUNT or 2 * max(map(len, units)) > len(videos):
        units = timeline.list_blocks()
    # In turn, so that a class that occurs in one period is in several folds.
    parts = (list(itertools.chain(*units[index::fold_count])) for index in range(fold_count))
    folds = (timeline.separate_rows(part) for part in parts if part)
    return [(np.array(train), np.array(test)) for train, test in folds if train and test]


class _Timeline:
    """The rows of each recording and its copies, in order of time."""

    def __init__(self, videos: Sequence[Video]) -> None:
        self._spans = spans = locate_spans(videos)
        self._rows: dict[int, list[int]] = collections.defaultdict(list)
        for row in sorted(range(len(spans)), key=spans.__getitem__):
            self._rows[spans[row].group].append(row)
        self._extents = {
            group: max(spans[row].end for row in rows) - spans[rows[0]].start
            for group, rows in self._rows.items()
        }

    def list_recordings(self) -> list[list[int]]:
        return list(self._rows.values())

    def list_blocks(self) -> list[list[int]]:
        """Returns runs of consecutive rows of one recording, of similar counts."""
        size = math.ceil(len(self._spans) / _BLOCK_COUNT)
        blocks: list[list[int]] = []
        for rows in self._rows.values():
            short = [row for row in rows if not self._is_long(self._spans[row])] or rows
            blocks += map(list, itertools.batched(short, size))
        return blocks

    def separate_rows(self, held_out: Sequence[int]) -> tuple[list[int], list[int]]:
        """Returns the rows that are at least a gap away from all of `held_out`, and those."""
        index, train = SpanIndex([self._spans[row] for row in held_out]), []
        for row, span in enumerate(self._spans):
            gap = min(_GAP_SECONDS, _GAP_FRACTION * self._extents[span.group])
            if index.find_overlap(span, gap) is None:
                train.append(row)
        return train, sorted(held_out)

    def _is_long(self, span: Span) -> bool:
        return span.end - span.start >= _MAX_HELD_OUT_EXTENT * self._extents[span.group]


def _select_units(
    timeline: _Timeline, units: Sequence[Sequence[int]], labels: Sequence[str | None]
) -> tuple[list[int], list[int]]:
    """From the last of `units`, holds out each that brings the classes closer to their share."""
    deficits = {label: _HOLDOUT_FRACTION * n for label, n in collections.Counter(labels).items()}
    selected: list[int] = []
    for rows in reversed(units):
        counts = collections.Counter(labels[row] for row in rows)
        gain = sum(abs(deficits[label]) - abs(deficits[label] - n) for label, n in counts.items())
        if gain > 0 or (gain == 0 and len(rows) == 1):
            selected += rows
            for label, count in counts.items():
                deficits[label] -= count
    train, held_out = timeline.separate_rows(selected)
    classes = {labels[row] for row in train}
    return train, [row for row in held_out if labels[row] in classes]
