"""Resolves `encoder.initial_weights` into a config, and the model to start from."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError, UserError
from temporal_jax.config.parsing import Overrides, parse_config
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import serialize_config
from temporal_jax.encoders import VideoEncoder
from temporal_jax.encoders.flow import IMAGE_MODEL
from temporal_jax.encoders.vit import DINOv2Config
from temporal_jax.model import load
from temporal_jax.pretrained import inflate_variables
from temporal_jax.storage.array_validation import validate_arrays
from temporal_jax.storage.model_state import ModelState

KEY = "encoder.initial_weights"
_INPUT_KEYS = ("motion", "pixel_mean", "pixel_std", "learning_rate_scale")
# These do not change what the initial variables mean.
_OWN_KEYS = ("norm", "dtype", "frozen_parameters")
_log = logging.getLogger(__name__)


def get_source(values: Mapping[str, Any], overrides: Overrides) -> str:
    """Returns `encoder.initial_weights` before validation, which depends on that model."""
    section = values.get("encoder")
    default = section.get("initial_weights", "") if isinstance(section, Mapping) else ""
    return str(overrides.get(KEY, default) or "")


def pin_source(source: str, resumed: Config | None) -> str:
    """Returns the resumed run's absolute path or exact revision, if `source` names that model."""
    stored = resumed.encoder.initial_weights if resumed else ""
    is_hub_model = stored.startswith("hf://") and f"{stored}@".startswith(f"{source}@")
    return (
        stored
        if stored and (is_hub_model or file_io.get_absolute_path(source) == stored)
        else source
    )


def inherit_values(
    values: Mapping[str, Any], overrides: Overrides, resumed: Config | None
) -> tuple[Mapping[str, Any], ModelState | None]:
    """Returns `values` with any initial model's backbone and preprocessing, and that model.

    A resumed run supplies those values itself, so its initial model is not opened.
    """
    if not (source := get_source(values, overrides)):
        return values, None
    source = pin_source(source, resumed)
    if resumed and source == resumed.encoder.initial_weights:
        return _inherit_section(values, serialize_config(resumed)["encoder"], source), None
    model = load_initial_model(source)
    section = serialize_config(model.config)["encoder"]
    own_name = overrides.get("encoder.name", values.get("encoder", {}).get("name"))
    if _is_image_model(model, own_name):
        keys = *dataclasses.asdict(DINOv2Config()), "pixel_mean", "pixel_std"
        section = {**values["encoder"], **{key: section[key] for key in keys}}
        return _inherit_section(values, section, model.path), model
    own_backbone = {**values.get("encoder", {}), **{key: section[key] for key in _INPUT_KEYS}}
    own_backbone |= {"width": section["width"]} if "width" in section else {}
    if _keeps_backbone({**values, "encoder": own_backbone}, overrides, model):
        section = own_backbone | {"pooling": section["pooling"]}
    inherited = _inherit_section(values, section, model.path)
    used = {key: overrides.get(f"encoder.{key}", section[key]) for key in ("name", *_INPUT_KEYS)}
    _log.info(
        "Starting from %s, with %s.",
        model.path,
        ", ".join(f"encoder.{k}={v}" for k, v in used.items()),
    )
    return inherited, model


def load_initial_model(source: str) -> ModelState:
    model = load(source)
    if not isinstance(model.config.encoder, VideoEncoder):
        raise ArgumentError(KEY, f"{KEY}={source!r} is an autoencoder. Expected a video encoder.")
    return model


def fit_initial_model(model: ModelState, config: Config) -> ModelState:
    """Returns `model` with variables of the shapes that `config` needs, inflated if necessary."""
    shapes = config.encoder.get_variable_shapes(config.clip.shape)
    variables = inflate_variables(model.variables, shapes) or model.variables
    if _is_image_model(model, config.encoder.name):
        random = dataclasses.replace(model, config=config).create_initial_variables()
        variables = {
            **random,
            "params": random["params"] | {IMAGE_MODEL: model.variables["params"]},
        }
    remedy = "Remove the encoder overrides, or start from a model of that architecture."
    validate_arrays(variables, shapes, "The pretrained model", remedy)
    return dataclasses.replace(model, variables=variables)


def _is_image_model(model: ModelState, backbone_name: str) -> bool:
    """Whether `model` supplies only the frozen part of that backbone."""
    return (model.config.encoder.name, backbone_name) == ("dinov2", "flow_dinov2")


def _keeps_backbone(values: Mapping[str, Any], overrides: Overrides, model: ModelState) -> bool:
    """Whether the config's own backbone is requested, or can take an image model's variables."""
    name = model.config.encoder.name
    if "encoder.name" in overrides:
        return overrides["encoder.name"] != name
    if not name.endswith("_2d"):
        return False
    with contextlib.suppress(UserError):  # The overrides may be for the model's backbone.
        config = parse_config(values, {**overrides, KEY: model.path})
        shapes = config.encoder.get_variable_shapes(config.clip.shape)
        return inflate_variables(model.variables, shapes) is not None
    return False


def _inherit_section(
    values: Mapping[str, Any], section: Mapping[str, Any], source: str
) -> dict[str, Any]:
    """Replaces the `encoder` section, and rounds `clip.size` up to whole patches."""
    own = values.get("encoder", {})
    encoder = {key: value for key, value in section.items() if key not in _OWN_KEYS}
    encoder |= {key: own[key] for key in _OWN_KEYS if key in own}
    encoder |= {"remat": own["remat"]} if "remat" in own.keys() & section.keys() else {}
    encoder |= {"pooling": "grid"} if own.get("pooling") == "grid" else {}
    if (scale := own.get("learning_rate_scale", 1)) != 1:
        encoder["learning_rate_scale"] = scale
    inherited = {**values, "encoder": encoder | {"initial_weights": source}}
    clip, patch_size = values.get("clip", {}), section.get("patch_size")
    if isinstance(patch_size, int) and isinstance(size := clip.get("size"), int):
        inherited["clip"] = {**clip, "size": math.ceil(size / patch_size) * patch_size}
    return inherited
