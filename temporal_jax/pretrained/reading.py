"""Reads a published model: its JSON files first, and its weights only if it is supported."""

from typing import Any, NamedTuple

import pydantic

from data_pipelines.errors import UserError
from data_pipelines.sources import PathLike
from temporal_jax.encoders import Variables, create_encoder
from temporal_jax.pretrained import resnet, vit
from temporal_jax.pretrained.files import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    ModelFiles,
    open_model_files,
    read_json,
    require_file,
)
from temporal_jax.pretrained.weights import Architecture, read_variables

_READERS = {
    "dinov2": vit.read_dinov2,
    "vjepa2": vit.read_vjepa2,
    "timm/resnet18": resnet.read_resnet,
    "timm/resnet50": resnet.read_resnet,
}


class PretrainedModel(NamedTuple):
    """A published model, converted to a built-in backbone.

    Attributes:
        reference: `hf://OWNER/NAME@COMMIT`, or the absolute path of a directory.
        encoder: Values of the `encoder` section: `name`, the backbone's keys, `pixel_mean` and
            `pixel_std`.
        size: The model's own input size in pixels.
        variables: The `params` and `batch_stats`, as float32 NumPy arrays.
    """

    reference: str
    encoder: dict[str, Any]
    size: int
    variables: Variables


class _Identity(pydantic.BaseModel):
    """transformers names an architecture by `model_type`, and timm by `architecture`."""

    model_type: str | None = None
    architecture: str | None = None


def read_pretrained(source: PathLike) -> PretrainedModel:
    """Reads `hf://OWNER/NAME[@REVISION]`, or a directory with the files of such a model.

    Raises:
        UserError: The model is missing, unreachable, corrupt or unsupported.
    """
    with open_model_files(source) as files:
        architecture = _read_architecture(files)
        shapes = _get_variable_shapes(files, architecture)
        variables = read_variables(require_file(files, WEIGHTS_FILE), architecture, shapes)
    return PretrainedModel(files.reference, architecture.encoder, architecture.size, variables)


def _read_architecture(files: ModelFiles) -> Architecture:
    identity = read_json(files, CONFIG_FILE, _Identity)
    name = f"timm/{identity.architecture}" if identity.architecture else identity.model_type
    if name not in _READERS:
        raise UserError(
            f"The model {files.name!r} has the unsupported architecture {name or 'unknown'!r}. The"
            f" supported architectures are {', '.join(_READERS)}."
        )
    return _READERS[name](files)


def _get_variable_shapes(files: ModelFiles, architecture: Architecture) -> Variables:
    try:
        encoder = create_encoder(**architecture.encoder)
    except ValueError as error:
        raise UserError(f"The model {files.name!r} is not supported: {error}.") from error
    size = architecture.encoder.get("patch_size", architecture.size)
    return encoder.get_variable_shapes((1, size, size, 3))
