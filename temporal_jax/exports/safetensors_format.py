"""An export as a safetensors file, with a JSON file beside it."""

import hashlib
import io
import json
from typing import IO

import jax
import numpy as np
import safetensors.numpy
from etils import epath
from flax import traverse_util

from data_pipelines import file_io
from data_pipelines.errors import UserError
from data_pipelines.identity.history import History
from data_pipelines.metadata import read_metadata
from data_pipelines.sources import PathLike
from temporal_jax import tasks
from temporal_jax.config.migration import read_stored_config, read_task_metadata
from temporal_jax.exports.metadata import (
    FORMAT_VERSION,
    create_export_metadata,
    extract_stored_config,
)
from temporal_jax.storage.array_validation import validate_arrays
from temporal_jax.storage.model_state import ModelState, get_network_shapes
from temporal_jax.storage.output_files import check_replaceable

SUFFIX = ".safetensors"
DEFAULT_STEM = "model"
_ID_KEY = "temporal_jax_export_id"
_HISTORY_PREFIX = "training_videos"
_METADATA_KEYS = {"format_version", "architecture", "preprocessing", "training"}
_MAX_HEADER_BYTES = 100_000_000


def write_export(model: ModelState, file: epath.Path, overwrite: bool) -> None:
    """Writes the tensors, then the JSON. Both contain the digest of the JSON's other keys."""
    metadata_file = file.with_suffix(".json")
    check_replaceable(metadata_file, lambda s: json.load(s).keys() >= _METADATA_KEYS, overwrite)
    # The tensors of format 1 have no ID, so their JSON identifies them.
    is_format_1 = not overwrite and _is_format_1(metadata_file)
    check_replaceable(file, lambda s: _read_export_id(s) is not None, overwrite or is_format_1)
    history = model.history.to_arrays()
    tree = {**model.variables, "classifier": model.classifier, _HISTORY_PREFIX: history}
    arrays = jax.tree.map(
        lambda x: np.asarray(x, order="C"), traverse_util.flatten_dict(tree, sep="/")
    )
    metadata = create_export_metadata(model)
    identity = {_ID_KEY: hashlib.sha256(json.dumps(metadata).encode()).hexdigest()}
    file_io.write_bytes_atomically(file, safetensors.numpy.save(arrays, identity))
    file_io.write_text_atomically(metadata_file, json.dumps(metadata | identity, indent=2) + "\n")


def find_export(path: PathLike) -> epath.Path | None:
    """Returns an export's safetensors file, given that, its JSON file or its directory."""
    file = file_io.resolve_path(path)
    if file.suffix.lower() == ".onnx":
        raise UserError(
            f"{str(path)!r} is for ONNX runtimes. Use the run, or a safetensors export."
        )
    if file.is_dir():
        file = file / f"{DEFAULT_STEM}{SUFFIX}"
    elif file.suffix == ".json":
        file = file.with_suffix(SUFFIX)
    return file if file.suffix.lower() == SUFFIX and file.exists() else None


def read_export(file: epath.Path) -> ModelState:
    metadata_file = file.with_suffix(".json")
    if not metadata_file.exists():
        raise UserError(f"{str(metadata_file)!r} is missing. Copy it along with {file.name!r}.")
    metadata = read_metadata(metadata_file, "export", FORMAT_VERSION)
    with file_io.translate_os_errors("read", file):
        content = file.read_bytes()
    try:
        stored, step = extract_stored_config(metadata), int(metadata["step"])
        config, task_metadata = read_stored_config(stored), read_task_metadata(stored)
        arrays = traverse_util.unflatten_dict(safetensors.numpy.load(content), sep="/")
        history_arrays = traverse_util.flatten_dict(arrays.pop(_HISTORY_PREFIX, {}), sep="/")
        history = (
            History.from_arrays(history_arrays)
            if history_arrays
            else tasks.create_task(config, task_metadata).create_unknown_history()
        )
    except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(
            f"The export {str(file)!r} is corrupt ({cause}). Export it again."
        ) from error
    if _read_export_id(io.BytesIO(content)) not in (None, metadata.get(_ID_KEY)):
        raise UserError(
            f"{str(metadata_file)!r} describes another export than {file.name!r}, as after an"
            " interrupted export. Export it again."
        )
    shapes = get_network_shapes(config, len(task_metadata.classes))
    expected = {**shapes["encoder"], "classifier": shapes.get("classifier", {}).get("params", {})}
    remedy = "Keep it with its own JSON file, or export it again."
    validate_arrays(arrays, expected, repr(str(file)), remedy)
    variables = {name: arrays.get(name, {}) for name in ("params", "batch_stats")}
    classifier = arrays.get("classifier", {})
    return ModelState(config, step, variables, classifier, task_metadata, lambda: history)


def _is_format_1(metadata_file: epath.Path) -> bool:
    return metadata_file.exists() and json.loads(metadata_file.read_bytes())["format_version"] == 1


def _read_export_id(stream: IO[bytes]) -> str | None:
    """Reads only the header. The library's own metadata reader needs a local file."""
    header_size = min(int.from_bytes(stream.read(8), "little"), _MAX_HEADER_BYTES)
    return json.loads(stream.read(header_size)).get("__metadata__", {}).get(_ID_KEY)
