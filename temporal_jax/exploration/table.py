"""Reads and validates an embeddings file of any release."""

import dataclasses
import json
import os
import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError
from data_pipelines.sources import PathLike, is_path
from temporal_jax.exploration import recordings
from temporal_jax.exploration.moments import Moments

_ROOT_PROBE_COUNT = 20


@dataclasses.dataclass(frozen=True, eq=False)
class EmbeddingTable:
    """The content of an embeddings file.

    Attributes:
        file: Its path, for messages.
        paths: The path of each recording, valid in the working directory at the time of reading.
        absolute_paths: The same, independent of the working directory.
        recording_indices: The index of a recording, by its `recordings.get_identity`.
        stored_indices: The same, by its path as the file has it.
        moments: The rows.
        labels: The class of each row of `moments`, or an empty string. None without any.
        window, hop: In seconds, if the rows are sliding windows.
        model, model_digest: The path and the weights' digest of the model; empty if unknown.
        model_config: The overrides of `load` that reproduce the rows.
    """

    file: str
    paths: Sequence[str]
    absolute_paths: Sequence[str]
    recording_indices: Mapping[str, int]
    stored_indices: Mapping[str, int]
    moments: Moments
    labels: np.ndarray | None
    window: float | None
    hop: float | None
    model: str
    model_digest: str
    model_config: Mapping[str, object]

    def find_recording(self, path: str) -> int | None:
        """Returns the index of the recording at `path`, or else of a missing one stored as that."""
        index = self.recording_indices.get(recordings.get_identity(path))
        if index is None and not os.path.exists(path):
            return self.stored_indices.get(os.path.normpath(path))
        return index


def read_embedding_table(file: PathLike) -> EmbeddingTable:
    if not is_path(file):
        raise ArgumentError(
            "embeddings", f"embeddings has type {type(file).__name__}. Expected an .npz file."
        )
    name = os.fspath(file)
    try:
        arrays = _read_arrays(name)
        _validate_arrays(arrays)
        window, hop = (float(arrays[key]) if key in arrays else None for key in ("window", "hop"))
        model_config = dict(json.loads(str(arrays.get("model_config", "{}"))))
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ArgumentError(
            "embeddings",
            f"{name!r} is not a valid embeddings file: {str(error).rstrip('.')}. Write one with"
            " `embed`.",
        ) from error
    model, digest, root = (str(arrays.get(key, "")) for key in ("model", "model_digest", "root"))
    stored_paths, path_indices = _factorize_paths(arrays["paths"])
    root = _select_root(stored_paths, root, name)
    paths: list[str] = []
    indices: dict[str, int] = {}
    stored_indices, merged_indices = {}, []
    for stored in stored_paths:
        path = stored if file_io.is_remote(stored) else os.path.join(root, stored)
        # Two spellings of one path are one recording, whose rows can overlap.
        if (index := indices.setdefault(recordings.get_identity(path), len(paths))) == len(paths):
            paths.append(path)
        stored_indices[os.path.normpath(stored)] = index
        merged_indices.append(index)
    start, end = _get_times(arrays)
    moments = Moments(np.array(merged_indices)[path_indices], start, end, arrays["embeddings"])
    # Before files recorded their model, all rows with times were windows.
    if window is None and "start" in arrays and not {"model", "labels"} & arrays.keys():
        window, hop = _infer_window(moments)
    labels = arrays["labels"].astype(str)[moments.source_indices] if "labels" in arrays else None
    absolute_paths = list(map(file_io.get_absolute_path, paths))
    return EmbeddingTable(
        *(name, paths, absolute_paths, indices, stored_indices, moments, labels),
        *(window, hop or window, model, digest, model_config),
    )


def _read_arrays(name: str) -> dict[str, np.ndarray]:
    with file_io.translate_os_errors("read", name), file_io.resolve_path(name).open("rb") as stream:
        if not zipfile.is_zipfile(stream):
            raise ValueError("it is not a complete .npz archive")
        stream.seek(0)
        with np.load(stream, allow_pickle=False) as archive:
            return {key: np.asarray(value) for key, value in archive.items()}


def _validate_arrays(arrays: Mapping[str, np.ndarray]) -> None:
    has_times = "start" in arrays or "end" in arrays
    for key in ("paths", "embeddings", *(("start", "end") if has_times else ())):
        if key not in arrays:
            raise ValueError(f"it has no array {key!r}")
    embeddings = arrays["embeddings"]
    if embeddings.ndim != 2 or not embeddings.size or embeddings.dtype.kind != "f":
        actual = f"{embeddings.dtype} of shape {embeddings.shape}"
        raise ValueError(f"'embeddings' is {actual}, not floats [rows, features]")
    for key in ("paths", "start", "end", "labels"):
        if key in arrays and arrays[key].shape != (len(embeddings),):
            raise ValueError(f"{key!r} has shape {arrays[key].shape}, for {len(embeddings)} rows")
    if not (is_finite := np.isfinite(embeddings.sum(1, np.float32))).all():
        raise ValueError(f"the embedding at index {is_finite.argmin()} is not finite")
    start, end = _get_times(arrays)
    if not (is_valid := (start >= 0) & (start < end)).all():
        index = is_valid.argmin()
        raise ValueError(f"the row at index {index} has start={start[index]}, end={end[index]}")
    for key in {"window", "hop"} & arrays.keys():
        if not 0 < float(arrays[key]) < np.inf:
            raise ValueError(f"it has {key}={arrays[key]}")


def _get_times(arrays: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    if "start" in arrays:
        return arrays["start"].astype(float), arrays["end"].astype(float)
    return np.zeros(len(arrays["paths"])), np.full(len(arrays["paths"]), np.inf)


def _factorize_paths(paths: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the distinct paths in order of appearance, and the index of each row's path."""
    firsts = np.flatnonzero(np.r_[True, paths[1:] != paths[:-1]])
    indices: dict[str, int] = {}
    runs = [indices.setdefault(path, len(indices)) for path in paths[firsts].astype(str).tolist()]
    return list(indices), np.repeat(runs, np.diff(firsts, append=len(paths)))


def _select_root(paths: Sequence[str], recorded_root: str, file: str) -> str:
    """Returns the directory of relative `paths`, or an empty string for the working directory.

    The alternatives to `recorded_root` serve earlier files, and projects that have moved.
    """
    working_directory = os.getcwd()
    file_directory = os.path.dirname(file_io.get_absolute_path(file))
    candidates = [root for root in (recorded_root, working_directory, file_directory) if root]
    relative = [p for p in paths if not (os.path.isabs(p) or file_io.is_remote(p))]
    existing = (
        root
        for root in candidates
        if not file_io.is_remote(root)
        and any(recordings.is_present(os.path.join(root, p)) for p in relative[:_ROOT_PROBE_COUNT])
    )
    root = next(existing, candidates[0])
    return "" if root == working_directory else root


def _infer_window(moments: Moments) -> tuple[float, float]:
    window = float((moments.end - moments.start).max())
    steps = np.diff(moments.start)[np.diff(moments.recording_indices) == 0]
    return window, float(np.median(steps[steps > 0])) if (steps > 0).any() else window
