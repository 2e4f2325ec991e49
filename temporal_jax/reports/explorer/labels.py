"""Collects the labeled segments that the page shows."""

import collections
import logging
import math
import os
from typing import NamedTuple

from data_pipelines import file_io, sources
from data_pipelines.errors import ArgumentError, EmptyListError
from data_pipelines.sources import PathLike, directories, manifests
from temporal_jax.exploration.table import EmbeddingTable

_log = logging.getLogger(__name__)


class LabeledSpan(NamedTuple):
    """A time range of a recording of the table, in seconds. A whole video ends at infinity."""

    recording_index: int
    start: float
    end: float
    label: str


def collect_labels(
    table: EmbeddingTable, file: PathLike | None, frame_rate: float
) -> list[LabeledSpan]:
    """Returns the labeled rows of the segment table `file`, or else those of `table`."""
    if file is not None:
        return sorted(set(_read_labels(table, file, frame_rate)))
    labels = [] if table.labels is None else table.labels.tolist()
    return [LabeledSpan(*table.moments.get_span(i), x) for i, x in enumerate(labels) if x]


def _read_labels(table: EmbeddingTable, file: PathLike, frame_rate: float) -> list[LabeledSpan]:
    path = file_io.resolve_path(file) if sources.is_path(file) else None
    if not (path and path.is_file() and manifests.is_list(path)):
        raise ArgumentError(
            "labels", f"labels={str(file)!r} is not a table. Expected path,start,end,label in CSV."
        )
    try:
        videos = [video for video in sources.collect_videos(file, frame_rate) if video.label]
    except EmptyListError:  # A predicted timeline has no rows if all of it is background.
        _log.warning("%r has no rows, so the page shows no labels.", str(file))
        return []
    if not videos:
        raise ArgumentError("labels", f"{str(file)!r} has no labels. Add a column named label.")
    indices = _match_recordings(table, {video.path for video in videos})
    if unmatched := sorted(path for path, index in indices.items() if index is None):
        problem = f"of the recordings in {str(file)!r}, such as {unmatched[0]!r},"
        if len(unmatched) == len(indices):
            raise ArgumentError(
                "labels",
                f"None {problem} is in {table.file!r}, which has {table.paths[0]!r}. Set labels to"
                " a table of the embedded recordings.",
            )
        _log.warning("%d %s have no embeddings, and are left out.", len(unmatched), problem)
    return [
        LabeledSpan(index, *(video.segment or (0.0, math.inf)), str(video.label))
        for video in videos
        if (index := indices[video.path]) is not None
    ]


def _match_recordings(table: EmbeddingTable, paths: set[str]) -> dict[str, int | None]:
    """A recording that is not a file, as in a store, matches by a name that is unique in both."""
    indices = {path: table.find_recording(path) for path in paths}
    candidates, name_counts = (
        collections.defaultdict(list),
        collections.Counter(map(_get_name, paths)),
    )
    for index, path in enumerate(table.absolute_paths):
        if not os.path.exists(path):
            candidates[_get_name(path)].append(index)
    for path in paths:
        name = _get_name(path)
        if indices[path] is None and len(candidates[name]) == name_counts[name] == 1:
            indices[path] = candidates[name][0]
    return indices


def _get_name(path: str) -> str:
    return directories.get_stem(os.path.basename(path))
