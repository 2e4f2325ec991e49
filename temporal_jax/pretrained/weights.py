"""Converts the tensors of a PyTorch model, one at a time, to the variables of a backbone."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from flax import traverse_util

from data_pipelines import file_io
from data_pipelines.errors import UserError
from temporal_jax.encoders import Variables
from temporal_jax.pretrained.files import create_corrupt_file_error

Shape = tuple[int, ...]
_FLOAT_DTYPES = ("F64", "F32", "F16", "BF16")
# On a CPU, JAX uses an array with this alignment without copying it.
_ALIGNMENT_BYTES = 64
# A transposing copy is four times as fast in strips that stay in cache.
_COPY_COLUMN_COUNT = 16


class Conversion(NamedTuple):
    """The source of one variable.

    Attributes:
        shapes: The expected shape of each source tensor, by name.
        convert: Maps those tensors to the variable's values, in row-major order.
    """

    shapes: Mapping[str, Shape]
    convert: Callable[..., np.ndarray] = np.asarray


class Architecture(NamedTuple):
    """What a model's JSON files specify.

    Attributes:
        encoder: The values of the `encoder` section.
        size: The input size in pixels.
        get_conversion: Takes a variable's path, such as `params/block0/mlp_norm/bias`, and shape.
        unused_tensors: A regular expression for the tensors that the backbone does not need.
    """

    encoder: dict[str, Any]
    size: int
    get_conversion: Callable[[str, Shape], Conversion]
    unused_tensors: str


def convert_kernel(name: str, shape: Shape) -> Conversion:
    """Reads `[outputs, inputs, *window]`, given the Flax `shape`, `[*window, inputs, outputs]`."""
    *window, input_size, output_size = shape
    return Conversion(
        {name: (output_size, input_size, *window)}, lambda x: np.moveaxis(x, (0, 1), (-1, -2))
    )


def read_variables(file: Path, architecture: Architecture, shapes: Variables) -> Variables:
    """Returns float32 arrays for the abstract variables `shapes`, after validating the header."""
    leaves = traverse_util.flatten_dict(shapes, sep="/")
    conversions = {path: architecture.get_conversion(path, x.shape) for path, x in leaves.items()}
    arrays = {}
    try:
        # The pages of a memory map would double the resident memory.
        with (
            file_io.translate_os_errors("read", file),
            safetensors.safe_open(file, "numpy", backend="pread") as tensors,
        ):
            _validate_header(file, tensors, list(conversions.values()), architecture.unused_tensors)
            for path, (sources, convert) in conversions.items():
                values = convert(*map(tensors.get_tensor, sources))
                arrays[path] = _copy_aligned(values).reshape(leaves[path].shape)
    except safetensors.SafetensorError as error:
        raise create_corrupt_file_error(file, error) from error
    return {"batch_stats": {}} | traverse_util.unflatten_dict(arrays, sep="/")


def _validate_header(
    file: Path, tensors: Any, conversions: Sequence[Conversion], unused_tensors: str
) -> None:
    expected = {name: shape for c in conversions for name, shape in c.shapes.items()}
    names = set(tensors.keys())
    problems = [f"has no tensor {name}" for name in expected if name not in names]
    for name in sorted(names):
        tensor = tensors.get_slice(name)
        if name not in expected:
            if not re.fullmatch(unused_tensors, name):
                problems.append(f"has the unexpected tensor {name}")
        elif (shape := tuple(tensor.get_shape())) != expected[name]:
            problems.append(f"has {name} of shape {shape}, not {expected[name]}")
        elif tensor.get_dtype() not in _FLOAT_DTYPES:
            problems.append(f"has {name} as {tensor.get_dtype()}, not as floating point")
    if problems:
        others = f" (and {len(problems) - 1} more differences)" if problems[1:] else ""
        raise UserError(
            f"{str(file)!r} does not fit the model's config.json: it {problems[0]}{others}. The"
            " model is an unsupported variant, or the files belong to different models."
        )


def _copy_aligned(values: np.ndarray) -> np.ndarray:
    byte_count = 4 * math.prod(values.shape)
    buffer = np.empty(byte_count + _ALIGNMENT_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _ALIGNMENT_BYTES
    array = buffer[offset : offset + byte_count].view(np.float32).reshape(values.shape)
    for start in range(0, values.shape[-1], _COPY_COLUMN_COUNT):
        columns = np.s_[..., start : start + _COPY_COLUMN_COUNT]
        array[columns] = values[columns]
    return array
