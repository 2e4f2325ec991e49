"""Selects an export's file and format, and writes it."""

import dataclasses
import importlib.util
import json

import jax
import numpy as np
from etils import epath

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.sources import PathLike
from temporal_jax.encoders import VideoEncoder
from temporal_jax.exports import safetensors_format
from temporal_jax.exports.metadata import create_export_metadata
from temporal_jax.storage import output_files
from temporal_jax.storage.model_state import ModelState

_FORMATS = ("safetensors", "onnx")


def resolve_export_file(out: PathLike, format_name: str | None) -> epath.Path:
    """Returns `out` if its suffix is a format, or else a file in that directory."""
    path = file_io.resolve_path(out)
    suffix = path.suffix.lower().removeprefix(".")
    format_name = (format_name or (suffix if suffix in _FORMATS else _FORMATS[0])).lower()
    if format_name not in _FORMATS:
        raise ArgumentError("format", f"Unknown format {format_name!r}. Use safetensors or onnx.")
    if format_name == "onnx" and not importlib.util.find_spec("onnx"):
        raise UserError("ONNX export needs the onnx package. Install it with: pip install onnx")
    is_file_name = suffix == format_name
    file = path if is_file_name else path / f"{safetensors_format.DEFAULT_STEM}.{format_name}"
    is_other_file = suffix in _FORMATS or (path.exists() and not path.is_dir())
    if file.is_dir() or (is_other_file and not is_file_name):
        raise ArgumentError(
            "out",
            f"Cannot write {str(out)!r}. Set out to a directory, or to a file name that ends in"
            f" .{format_name}.",
        )
    return file


def write_export_file(model: ModelState, file: epath.Path, overwrite: bool = False) -> None:
    output_files.create_parent_directory(file)
    is_safetensors = file.suffix.lower() == safetensors_format.SUFFIX
    (safetensors_format.write_export if is_safetensors else _write_onnx)(model, file, overwrite)


def _write_onnx(model: ModelState, file: epath.Path, overwrite: bool) -> None:
    from temporal_jax.exports import onnx  # It needs the optional onnx package.

    output_files.check_replaceable(file, onnx.is_export, overwrite)
    encoder = model.config.encoder
    if isinstance(encoder, VideoEncoder):  # Few runtimes have bfloat16 convolutions.
        encoder = dataclasses.replace(encoder, dtype="float32")

    def compute_outputs(clips: jax.Array) -> dict[str, jax.Array]:
        outputs = {"features": encoder.apply(model.variables, clips).pooled}
        if classifier := model.classifier:
            outputs["logits"] = outputs["features"] @ classifier["kernel"] + classifier["bias"]
        return outputs

    clip = jax.ShapeDtypeStruct(model.config.clip.shape, np.uint8)
    try:
        graph = onnx.convert_to_onnx(compute_outputs, "clips", clip)
    except onnx.StaticBatchSizeError:  # Under `vmap`, the backbone gets a static batch of one clip.
        graph = onnx.convert_to_onnx(jax.vmap(compute_outputs), "clips", clip)
    graph.metadata_props.add(key="description", value=json.dumps(create_export_metadata(model)))
    file_io.write_bytes_atomically(file, graph.SerializeToString())
