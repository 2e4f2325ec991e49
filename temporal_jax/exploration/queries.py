"""Turns a time range into query vectors: stored rows if there are any, or else new embeddings."""

import math
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.segments import read_duration
from data_pipelines.sources import PathLike
from temporal_jax.exploration import recordings
from temporal_jax.exploration.moments import Span
from temporal_jax.exploration.table import EmbeddingTable

if TYPE_CHECKING:
    from temporal_jax.model import Model

_TOLERANCE_SECONDS = 1e-3
_MAX_ALIGNMENT_HOPS = 50


def find_stored_rows(table: EmbeddingTable, span: Span) -> Int[np.ndarray, " n"]:
    """Returns the indices of the rows that represent `span`. It may be empty."""
    indices = table.moments.find_overlapping_rows(span)
    start, end = table.moments.start[indices], table.moments.end[indices]
    if table.window:
        return indices[_select_windows(start, end, span.start, span.end)]
    is_equal = np.isclose(start, span.start, 0, _TOLERANCE_SECONDS)
    return indices[is_equal & np.isclose(end, span.end, 0, _TOLERANCE_SECONDS)]


def load_recorded_model(table: EmbeddingTable) -> "Model":
    """Opens the model that `table` records. A file cannot cause a download."""
    from temporal_jax.model import load  # JAX is slow to import.
    from temporal_jax.pretrained import needs_download

    if needs_download(table.model):
        raise UserError(
            f"{table.model!r} is not in the cache, and is downloaded only if an argument names it."
        )
    return load(table.model, table.model_config)


def load_query_model(table: EmbeddingTable, source: "PathLike | Model | None") -> "Model":
    """Opens `source`, or else the recorded model, and checks that it made the rows of `table`."""
    remedy = "Set model to the one that made it, or embed the videos again."
    if source is None and not table.model:
        raise ArgumentError(
            "model",
            f"The query has no rows in {table.file!r}, which records no model to encode it with."
            f" {remedy}",
        )
    from temporal_jax.model import load  # JAX is slow to import.

    try:
        model = load_recorded_model(table) if source is None else load(source, table.model_config)
    except UserError as error:
        if source is not None or type(error) is not UserError:  # A subclass has its own remedy.
            raise
        raise ArgumentError(
            "model", f"Cannot open the model that {table.file!r} records: {error} {remedy}"
        ) from error
    feature_count = model.config.encoder.get_feature_count(model.config.clip.shape)
    has_same_weights = table.model_digest in ("", model.compute_weights_digest())
    if not has_same_weights or feature_count != table.moments.vectors.shape[1]:
        subject = f"The model {table.model!r} now" if source is None else "model"
        raise ArgumentError(
            "model", f"{subject} has other weights than those that made {table.file!r}. {remedy}"
        )
    return model


def encode_query(
    table: EmbeddingTable, model: "Model", path: str, start: float, end: float
) -> Float[np.ndarray, "n features"]:
    """Embeds a time range of the video at `path` in the same way as the rows of `table`."""
    video = recordings.RecordingFinder(model.config.data.frame_rate).find_video(path)
    duration = read_duration(video)
    if start >= duration:
        raise ArgumentError("start", f"start={start}, but {path!r} ends at {duration:.3f} s.")
    end = min(end, duration)
    if not (table.window and table.hop):
        is_whole = (start, end) == (0, duration)
        return model.embed([video if is_whole else video._replace(segment=(start, end))])
    window, hop, clip = table.window, table.hop, model.config.clip
    if end - start < window:
        start = max(0, min((start + end - window) / 2, duration - window))
        end = min(start + window, duration)
    # A clip may be longer than a window, and then reads frames on both sides of it.
    margin_hops = math.ceil(clip.frames / clip.fps / hop)
    with video.open() as reader:
        first = _select_segment_start(start, hop, margin_hops, (clip.fps, reader.frame_rate))
    segment = first, min(end + hop * margin_hops, duration)
    windows = model.embed_windows([video._replace(segment=segment)], window, hop)
    offset = first - windows.start[0]
    indices = _select_windows(windows.start + offset, windows.end + offset, start, end)
    return windows.embeddings[indices]


def _select_segment_start(
    start: float, hop: float, min_hop_count: int, rates: tuple[float, float]
) -> float:
    """Returns a time that is whole hops before `start`, and as near as possible to both grids.

    Frames are sampled at `rates` from the start of a segment. If that lies on the grids of the
    whole video, a window gets the same frames as it would there.
    """
    hop_counts = min_hop_count + np.arange(_MAX_ALIGNMENT_HOPS)
    times = np.maximum(0, start - hop * np.minimum(hop_counts, math.floor(start / hop + 1e-6)))
    phases = np.outer(times, rates)
    return float(times[np.abs(phases - phases.round()).sum(1).round(3).argmin()])


def _select_windows(
    start: np.ndarray, end: np.ndarray, query_start: float, query_end: float
) -> np.ndarray:
    """Returns the indices of the windows within the query, or else of the one nearest to it."""
    is_within = (start >= query_start - _TOLERANCE_SECONDS) & (
        end <= query_end + _TOLERANCE_SECONDS
    )
    if is_within.any() or not len(start):
        return np.flatnonzero(is_within)
    query_end = min(query_end, end.max())
    index = np.abs(start + end - query_start - query_end).argmin()
    overlap = min(end[index], query_end) - max(start[index], query_start)
    shorter = min(end[index] - start[index], query_end - query_start)
    return np.array([index] if 2 * overlap >= shorter - _TOLERANCE_SECONDS else [], int)
