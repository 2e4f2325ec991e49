"""Writes the page, with all of its data, and the videos that it plays."""

import base64
import hashlib
import importlib.resources
import logging
import math
import numbers
import os
from collections.abc import Sequence
from typing import IO, Any

import jinja2
import numpy as np
from etils import epath

from data_pipelines import file_io, sources
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.sources import PathLike, directories
from temporal_jax.exploration import clustering
from temporal_jax.exploration.moments import from_positions
from temporal_jax.exploration.queries import load_recorded_model
from temporal_jax.exploration.recordings import RecordingFinder
from temporal_jax.exploration.table import EmbeddingTable
from temporal_jax.reports.explorer import projection, proxies
from temporal_jax.reports.explorer.labels import LabeledSpan, collect_labels
from temporal_jax.storage import output_files

_GENERATOR = f"{output_files.PRODUCER} explore"
# Browsers load no modules from disk, so these become one script, in this order.
_SCRIPTS = (
    "data",
    "segments",
    "annotations",
    "colors",
    "map",
    "timeline",
    "player",
    "legend",
    "main",
)
_log = logging.getLogger(__name__)


def resolve_page_file(out: PathLike, overwrite: bool) -> epath.Path:
    directory = file_io.resolve_path(out)
    if directory.suffix.lower() == ".html" or (directory.exists() and not directory.is_dir()):
        raise ArgumentError("out", f"{str(directory)!r} names a file. Set out to a directory.")
    output_files.check_replaceable(file := directory / "index.html", _is_explorer, overwrite)
    return file


def write_explorer(
    table: EmbeddingTable,
    file: epath.Path,
    labels_file: PathLike | None,
    cluster_count: int | None,
    smoothing: float | None,
    frame_rate: float | None,
) -> None:
    """Implements `temporal_jax.explore`."""
    frame_rate = _resolve_frame_rate(table, frame_rate)
    labels = collect_labels(table, labels_file, frame_rate)
    clusters = clustering.assign_clusters(table, cluster_count, smoothing)
    media = proxies.write_proxies(table.absolute_paths, RecordingFinder(frame_rate), file.parent)
    durations = _get_durations(table, media)
    rows = _encode_rows(table, clusters, durations)
    data = {
        # The browser stores the user's names under these keys.
        "pageKey": _hash_text(file_io.get_absolute_path(file)),
        "clusteringKey": _hash_text([rows[key] for key in ("recording", "start", "cluster")]),
        "recordings": _describe_recordings(table, media, durations),
        "clusterNames": clustering.get_cluster_names(clusters),
        "labels": _encode_labels(labels, durations),
        "rows": rows,
    }
    file_io.write_text_atomically(file, _render_page(os.path.basename(table.file), data))
    proxies.remove_unused_proxies(file.parent, media)


def _resolve_frame_rate(table: EmbeddingTable, frame_rate: float | None) -> float:
    if frame_rate is not None:
        if not isinstance(frame_rate, numbers.Real) or not 0 < float(frame_rate) < math.inf:
            raise ArgumentError("frame_rate", f"frame_rate={frame_rate!r}. Expected more than 0.")
        return frame_rate
    videos = (directories.resolve_video(path, sources.FRAME_RATE) for path in table.absolute_paths)
    if not any(video and video.location for video in videos):  # Other videos have their own rate.
        return sources.FRAME_RATE
    if table.model:
        try:
            return load_recorded_model(table).config.data.frame_rate
        except UserError as error:
            _log.warning("Cannot read the frame rate from the model. %s", error)
    _log.warning(
        "Playing image sequences at %g frames a second. If they were embedded at another rate, set"
        " frame_rate.",
        sources.FRAME_RATE,
    )
    return sources.FRAME_RATE


def _get_durations(table: EmbeddingTable, media: Sequence[proxies.Proxy]) -> np.ndarray:
    durations, moments = np.array([proxy.duration for proxy in media]), table.moments
    np.maximum.at(durations, moments.recording_indices, np.nan_to_num(moments.end, posinf=0))
    if not durations.any():
        raise UserError(
            f"{table.file!r} has no times, and none of its videos is readable, such as"
            f" {table.absolute_paths[0]!r}. Restore them, or embed them again."
        )
    return np.where(durations > 0, durations, np.median(durations[durations > 0]))


def _describe_recordings(
    table: EmbeddingTable, media: Sequence[proxies.Proxy], durations: np.ndarray
) -> list[dict[str, Any]]:
    first, last = min(table.absolute_paths), max(table.absolute_paths)
    directory_ends = [index + 1 for index, character in enumerate(first) if character == "/"]
    prefix_length = max((end for end in directory_ends if first[:end] == last[:end]), default=0)
    columns = table.absolute_paths, media, _to_milliseconds(durations).tolist()
    return [
        {"path": path, "name": path[prefix_length:], "duration": duration}
        | {"url": proxy.url, "error": proxy.error}
        for path, proxy, duration in zip(*columns, strict=True)
    ]


def _encode_rows(
    table: EmbeddingTable, clusters: np.ndarray, durations: np.ndarray
) -> dict[str, Any]:
    moments, vectors = table.moments, projection.quantize_vectors(table.moments.vectors)

    def encode_times(positions: np.ndarray) -> str:
        indices, seconds = from_positions(positions)
        return _encode_array(_to_milliseconds(np.minimum(seconds, durations[indices])), "<f8")

    part_start, part_end = moments.partition_time()
    return {
        "recording": _encode_array(moments.recording_indices, "<i4"),
        "start": encode_times(moments.start_positions),
        "end": encode_times(moments.end_positions),
        "partStart": encode_times(part_start),
        "partEnd": encode_times(part_end),
        "cluster": _encode_array(clusters, "<i4"),
        "point": _encode_array(projection.compute_map(moments.vectors), "<f4"),
        "vector": _encode_array(vectors, "i1"),
    }


def _encode_labels(labels: Sequence[LabeledSpan], durations: np.ndarray) -> list[list[Any]]:
    return [
        [index, round(1000 * start), round(1000 * min(end, durations[index])), label]
        for index, start, end, label in labels
    ]


def _to_milliseconds(seconds: np.ndarray) -> np.ndarray:
    return np.rint(1000 * seconds)


def _encode_array(array: np.ndarray, dtype: str) -> str:
    return base64.b64encode(array.astype(dtype).tobytes()).decode()


def _hash_text(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _render_page(title: str, data: dict[str, Any]) -> str:
    def read_asset(name: str) -> str:
        return importlib.resources.files(__package__).joinpath("page", name).read_text("utf-8")

    script = "\n".join(['"use strict";', *(read_asset(f"{name}.js") for name in _SCRIPTS)])
    return (
        jinja2.Environment(autoescape=True)
        .from_string(read_asset("index.html"))
        .render(
            generator=_GENERATOR,
            title=title,
            style=read_asset("style.css"),
            data=data,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _is_explorer(stream: IO[bytes]) -> bool:
    return f'<meta name="generator" content="{_GENERATOR}">'.encode() in stream.read(1024)
