"""The figure of nearest neighbors under an encoder: moments of recordings, or short videos."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from data_pipelines import loader
from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.segments import read_duration
from data_pipelines.videos import Video, VideoDataset, remove_covered_segments, sample_evenly
from temporal_jax.evaluation.knn import find_neighbors
from temporal_jax.exploration.moments import Moments, Span
from temporal_jax.model import Model
from temporal_jax.reports.render import images
from temporal_jax.reports.render.html import Figure, Gallery
from temporal_jax.reports.times import format_time_range

_QUERY_COUNT, _NEIGHBOR_COUNT, _GALLERY_SIZE = 8, 5, 500
# Windows come in runs, which decode faster than scattered ones.
_RUN_COUNT, _WINDOWS_PER_RUN = 40, 50
_MIN_WINDOW_SECONDS, _MIN_RECORDING_SECONDS = 0.5, 20.0
_STRIP_FRAME_COUNT, _STRIP_SHORT_SIDE = 3, 72
# A video, with the time range in its recording that it covers.
_Range = tuple[Video, float, float]


def render_neighbors(model: Model, dataset: VideoDataset) -> Gallery:
    """Shows queries, held-out ones if there are any, beside the nearest in the training videos."""
    held_out = remove_covered_segments(dataset.val or dataset.test)
    gallery = _read_ranges(sample_evenly(remove_covered_segments(dataset.train), _GALLERY_SIZE))
    queries = _read_ranges(sample_evenly(held_out, _QUERY_COUNT)) if held_out else []
    durations = np.array([end - start for _, start, end in gallery])
    if 2 * durations[durations >= _MIN_RECORDING_SECONDS].sum() > durations.sum():
        noun, (rows, count) = "moment", _find_similar_moments(model, gallery, queries)
    else:
        noun = "segment" if any(video.segment for video, _, _ in gallery) else "video"
        rows, count = _find_similar_videos(model, gallery, queries)
    return Gallery(
        f"Nearest neighbors among {count} training {noun}s, by the cosine similarity of their"
        f" embeddings. Each shows {_STRIP_FRAME_COUNT} frames.",
        [f"{'Held-out' if held_out else 'Training'} {noun}", "Nearest"]
        + [""] * (_NEIGHBOR_COUNT - 1),
        [list(map(_render_strip, row)) for row in rows],
    )


def _read_ranges(videos: Sequence[Video]) -> list[_Range]:
    """Leaves out unreadable videos, unless all are."""
    ranges, durations = [], list(loader.map_in_threads(videos, read_duration))
    for video, duration in zip(videos, durations, strict=True):
        if not isinstance(duration, VideoDecodeError):
            start, end = video.segment or (0.0, math.inf)
            ranges.append((video, start, min(end, start + duration)))
    if not ranges and isinstance(durations[0], VideoDecodeError):
        raise durations[0]
    return ranges


def _find_similar_videos(
    model: Model, gallery: Sequence[_Range], queries: Sequence[_Range]
) -> tuple[list[list[Video]], int]:
    """Returns each query followed by its neighbors, and the number of candidates."""
    candidates, candidate_rows = _embed_videos(model, gallery)
    videos, query_rows = _embed_videos(model, queries or sample_evenly(gallery, _QUERY_COUNT))
    _, neighbors = find_neighbors(candidate_rows, query_rows, _NEIGHBOR_COUNT + 1)
    rows = []
    for query, indices in zip(videos, neighbors, strict=True):
        others = [candidates[index] for index in indices if candidates[index].key != query.key]
        rows.append([query, *others[:_NEIGHBOR_COUNT]])
    return rows, len(candidates)


def _embed_videos(model: Model, ranges: Sequence[_Range]) -> tuple[list[Video], np.ndarray]:
    videos = [video for video, _, _ in ranges]
    embeddings = model.embed(videos, on_error="skip")
    if not (is_readable := ~np.isnan(embeddings).any(1)).any():
        raise UserError(f"No sampled video, such as {videos[0].path!r}, has a finite embedding.")
    return list(itertools.compress(videos, is_readable)), embeddings[is_readable]


def _find_similar_moments(
    model: Model, gallery: Sequence[_Range], queries: Sequence[_Range]
) -> tuple[list[list[Video]], int]:
    """As `_find_similar_videos`, among windows. No neighbor overlaps its query or another one."""
    clip = model.config.clip
    window = max(clip.frames / clip.fps, _MIN_WINDOW_SECONDS)
    recordings = {video.path: video.get_recording() for video, _, _ in [*gallery, *queries]}
    paths = list(recordings)

    def embed_runs(runs: Sequence[Video], hop: float) -> tuple[np.ndarray, ...]:
        windows = model.embed_windows(list(runs), window, hop, on_error="skip")
        if not len(windows.paths):
            raise UserError(f"No sampled moment, such as of {runs[0].path!r}, is readable.")
        indices = np.array([paths.index(path) for path in windows.paths.tolist()])
        return indices, windows.start, windows.end, windows.embeddings

    def to_video(span: Span) -> Video:
        return recordings[paths[span.recording_index]]._replace(segment=span[1:])

    run_duration = window * (_WINDOWS_PER_RUN + 1) / 2
    moments = Moments(*embed_runs(_sample_runs(gallery, run_duration, _RUN_COUNT), window / 2))
    # The long hop gives each query one window, even if its last frame ends after that.
    query_runs = _sample_runs(queries or gallery, window, _QUERY_COUNT)
    *bounds, embeddings = embed_runs(query_runs, 2 * window)
    spans = map(Span, *(column.tolist() for column in bounds))
    rows = []
    for span, vector in zip(spans, moments.normalize_embeddings(embeddings), strict=True):
        matches = moments.find_matches(vector[None], _NEIGHBOR_COUNT, span)
        rows.append([span, *(moments.get_span(match.row_index) for match in matches)])
    return [list(map(to_video, row)) for row in rows], len(moments)


def _sample_runs(ranges: Sequence[_Range], duration: float, count: int) -> list[Video]:
    """Cuts `ranges` into segments of `duration`, and returns up to `count` evenly spaced ones."""
    counts = [max(1, math.floor((end - start) / duration)) for _, start, end in ranges]
    firsts = np.cumulative_sum(counts, include_initial=True)
    runs = []
    for position in np.unique((np.arange(0.5, count) * firsts[-1] / count).astype(int)).tolist():
        index = int(firsts.searchsorted(position, "right")) - 1
        video, start, end = ranges[index]
        start += duration * (position - int(firsts[index]))
        runs.append(video._replace(segment=(start, min(start + duration, end))))
    return runs


def _render_strip(video: Video) -> Figure:
    with video.open() as reader:
        times = np.linspace(0.1, 0.9, _STRIP_FRAME_COUNT) * reader.duration
        frames = reader.read_frames(times, _STRIP_SHORT_SIDE)
    caption = f"{video.name}\n{format_time_range(*video.segment)}" if video.segment else video.name
    if video.segment and video.label:  # A whole video's name usually has its class directory.
        caption += f"\n{video.label}"
    return Figure(caption, images.render_strip(frames))
