"""Predicts and scores the timelines of recordings, with a linear classifier on dense windows."""

import collections
import functools
from collections.abc import Sequence

import numpy as np
import scipy

from data_pipelines.errors import VideoDecodeError
from data_pipelines.videos import Video
from temporal_jax.evaluation.results import TimelineScores
from temporal_jax.storage.model_state import ModelState
from temporal_jax.timeline import smoothing
from temporal_jax.timeline.features import WindowGrid, WindowRows, read_window_rows
from temporal_jax.timeline.metrics import score_timelines
from temporal_jax.timeline.smoothing import LabeledSegment

# For a classifier that was trained on whole videos.
_DEFAULT_WINDOWS_PER_SEGMENT = 16


def get_model_grid(model: ModelState) -> WindowGrid:
    return WindowGrid.from_segments(model.config.clip, model.task_metadata.segment_seconds)


def apply_classifier(model: ModelState, features: np.ndarray) -> np.ndarray:
    logits = features @ model.classifier["kernel"] + model.classifier["bias"]
    return scipy.special.softmax(logits, -1)


def compute_window_probabilities(
    model: ModelState, videos: Sequence[Video], title: str | None
) -> list[WindowRows | VideoDecodeError]:
    classify = functools.partial(apply_classifier, model)
    return read_window_rows(model, get_model_grid(model), videos, classify, title)


def predict_timelines(
    model: ModelState, videos: Sequence[Video], strength: float, title: str | None
) -> list[list[LabeledSegment] | VideoDecodeError]:
    """Returns segments that partition each video. `strength` multiplies the switch penalty."""
    seconds, hop = model.task_metadata.segment_seconds, get_model_grid(model).hop
    window_count = seconds / hop if seconds else _DEFAULT_WINDOWS_PER_SEGMENT
    penalty = strength * smoothing.compute_switch_penalty(len(model.classes), window_count)
    return [
        rows if isinstance(rows, VideoDecodeError) else smoothing.segment_windows(*rows, penalty)
        for rows in compute_window_probabilities(model, videos, title)
    ]


def score_held_out_segments(
    model: ModelState, videos: Sequence[Video], background: str
) -> TimelineScores | None:
    """Predicts from the first to the last segment of each recording. None without segments."""
    class_indices = {name: index for index, name in enumerate(model.classes)}
    targets, recordings = collections.defaultdict(list), {}
    for video in videos:
        if video.segment:
            targets[video.path].append(
                LabeledSegment(*video.segment, class_indices[str(video.label)])
            )
            recordings[video.path] = video
    spans = [
        recordings[path]._replace(segment=(min(s.start for s in true), max(s.end for s in true)))
        for path, true in targets.items()
    ]
    predictions = predict_timelines(model, spans, 1.0, "Testing timelines") if spans else []
    pairs = [
        (predicted, true)
        for predicted, true in zip(predictions, targets.values(), strict=True)
        if not isinstance(predicted, VideoDecodeError)
    ]
    return score_timelines(pairs, class_indices.get(background)) if pairs else None
