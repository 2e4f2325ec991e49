"""The scores of temporal action segmentation (Lea and others, 2017), in percent."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

from temporal_jax.evaluation.results import TimelineScores
from temporal_jax.timeline.smoothing import LabeledSegment

_FRAMES_PER_SECOND = 100
_OVERLAP_PERCENTAGES = (10, 25, 50)
_UNLABELED = -1
Frames = Int[np.ndarray, " frames"]
# Each row has the first frame, the frame after the last, and the class.
Runs = Int[np.ndarray, "runs 3"]


def score_timelines(
    pairs: Iterable[tuple[Sequence[LabeledSegment], Sequence[LabeledSegment]]],
    background_index: int | None,
) -> TimelineScores:
    """Scores each recording's predicted segments, on the time that its true segments cover.

    Background counts for the frame accuracy, and not for the edit score or F1.
    """
    correct_count = frame_count = predicted_count = true_count = 0
    edit_scores, match_counts = [], np.zeros(len(_OVERLAP_PERCENTAGES))
    for predicted, true in pairs:
        bounds = min(s.start for s in true), max(s.end for s in true)
        predicted_frames, true_frames = (_rasterize_segments(s, bounds) for s in (predicted, true))
        is_labeled = true_frames != _UNLABELED
        correct_count += int((predicted_frames == true_frames)[is_labeled].sum())
        frame_count += int(is_labeled.sum())
        predicted_runs, true_runs = (
            _find_runs(np.where(is_labeled, frames, _UNLABELED), background_index)
            for frames in (predicted_frames, true_frames)
        )
        distance = compute_edit_distance(predicted_runs[:, 2], true_runs[:, 2])
        edit_scores.append(1 - distance / max(1, len(predicted_runs), len(true_runs)))
        overlaps = _match_runs(predicted_runs, true_runs)
        match_counts += [(100 * overlaps >= limit).sum() for limit in _OVERLAP_PERCENTAGES]
        predicted_count += len(predicted_runs)
        true_count += len(true_runs)
    f1_scores = 200 * match_counts / max(1, predicted_count + true_count)
    return TimelineScores(
        100 * correct_count / max(1, frame_count),
        100 * float(np.mean(edit_scores)),
        dict(zip(_OVERLAP_PERCENTAGES, f1_scores.tolist(), strict=True)),
        len(edit_scores),
        frame_count / _FRAMES_PER_SECOND,
    )


def compute_edit_distance(first: Frames, second: Frames) -> int:
    """Returns the Levenshtein distance."""
    row = offsets = np.arange(len(second) + 1)
    for value in first:
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (second != value))])
        row = np.minimum.accumulate(row - offsets) + offsets  # Insertions.
    return int(row[-1])


def _rasterize_segments(segments: Sequence[LabeledSegment], bounds: tuple[float, float]) -> Frames:
    """Where segments overlap, the one that starts later counts."""

    def to_frame(seconds: float) -> int:
        return max(0, round((seconds - bounds[0]) * _FRAMES_PER_SECOND))

    frames = np.full(to_frame(bounds[1]), _UNLABELED, np.int32)
    for segment in sorted(segments):
        frames[to_frame(segment.start) : to_frame(segment.end)] = segment.class_index
    return frames


def _find_runs(frames: Frames, background_index: int | None) -> Runs:
    starts = np.flatnonzero(np.diff(frames, prepend=_UNLABELED - 1))
    runs = np.stack([starts, np.append(starts[1:], len(frames))[: len(starts)], frames[starts]], 1)
    return runs[(runs[:, 2] != _UNLABELED) & (runs[:, 2] != background_index)]


def _match_runs(predicted: Runs, true: Runs) -> np.ndarray:
    """Returns each true run's highest IoU among the predictions whose best match it is."""
    best_overlaps = np.zeros(len(true))
    for start, stop, class_index in predicted.tolist():
        first, last = true[:, 1].searchsorted(start, "right"), true[:, 0].searchsorted(stop)
        starts, stops, classes = true[first:last].T
        intersections = np.minimum(stops, stop) - np.maximum(starts, start)
        overlaps = intersections / (np.maximum(stops, stop) - np.minimum(starts, start))
        if (overlaps := overlaps * (classes == class_index)).any():
            index = first + overlaps.argmax()
            best_overlaps[index] = max(best_overlaps[index], overlaps.max())
    return best_overlaps
