"""Validates nested values and overrides into a `Config`."""

import dataclasses
import difflib
import functools
import os
import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic
from flax import traverse_util

from data_pipelines import sources
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.sampling import ClipConfig
from data_pipelines.scenes import ScenesConfig
from temporal_jax.augmentation import AugmentationConfig
from temporal_jax.config import plugins
from temporal_jax.config.schema import OBJECTS_PATH, Config, DataConfig, Seed, TrainConfig
from temporal_jax.config.serialization import flatten_config
from temporal_jax.encoders import BACKBONES, FrameEncoder, VideoEncoder
from temporal_jax.encoders.backbone import ConvBackboneConfig
from temporal_jax.encoders.video import SHARED_KEYS
from temporal_jax.methods.registry import METHODS, SHARED_SECTIONS
from temporal_jax.optimizer import OptimizerConfig

Overrides = Mapping[str, Any]
_COMMON_SECTIONS: dict[str, Any] = {
    "seed": Seed,
    "data": DataConfig,
    "clip": ClipConfig,
    "optimizer": OptimizerConfig,
    "train": TrainConfig,
}
_VALIDATION = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)


_cached_type_hints: Any = functools.lru_cache(256)(typing.get_type_hints)


class UnknownKeyError(UserError):
    """A config or an override has a key that no section defines."""


class UnknownBackboneError(UserError):
    """`encoder.name` is neither built in nor registered."""


def parse_config(values: Mapping[str, Any], overrides: Overrides | None = None) -> Config:
    """Validates nested `values`, after applying `overrides`.

    The keys of `overrides` are dotted. Their values may be strings, as on a command line.
    """
    flat = traverse_util.flatten_dict(dict(values), keep_empty_nodes=True, sep=".")
    for key in overrides or {}:
        section, _, field = key.partition(".")
        is_field = isinstance(values.get(section), Mapping) and field.isidentifier()
        if key not in flat and not is_field:
            raise _create_unknown_key_error(key, flat)
    sections = traverse_util.unflatten_dict({**flat, **(overrides or {})}, sep=".")
    try:
        return _parse_sections(sections)
    except _UnexpectedKeyError as error:
        raise _create_unknown_key_error(error.key, {*flat, *error.valid_keys}) from None


def check_has_method(values: Mapping[str, Any]) -> None:
    """Raises unless `values` can be trained. Only a published model's config has no method."""
    if values.keys() <= set(SHARED_SECTIONS):
        raise UserError(f"The config has no method section. Add one of {', '.join(METHODS)}.")


def override_config(config: Config, overrides: Overrides) -> Config:
    """Returns `config` with other values for some dotted keys."""
    values = traverse_util.unflatten_dict(flatten_config(config), sep=".")
    values |= {name: {} for name in config.methods if name not in values}
    return dataclasses.replace(parse_config(values, overrides), data_objects=config.data_objects)


def get_data_overrides(
    data: Any, splits: sources.PathLike | None = None, split: int | None = None
) -> dict[str, Any]:
    """Returns the overrides for those of the three arguments that are not None."""
    if splits is not None and not sources.is_path(splits):
        raise ArgumentError("splits", f"splits has type {type(splits).__name__}. Expected a path.")
    path = data if data is None or sources.is_path(data) else OBJECTS_PATH
    values = {"data.path": path, "data.splits": splits, "data.split": split}
    return {key: str(value) for key, value in values.items() if value is not None}


def attach_data_objects(config: Config, data: Any) -> Config:
    """Returns `config` with `data`, if that is a collection of videos rather than a path."""
    is_collection = data is not None and not sources.is_path(data)
    return dataclasses.replace(config, data_objects=data) if is_collection else config


def replace_data(
    config: Config, data: Any, splits: sources.PathLike | None = None, split: int | None = None
) -> Config:
    """Returns a run's config for other data. The run's `data.splits` applies only to its own."""
    is_same = data is None or (isinstance(data, str | os.PathLike) and config.data.has_path(data))
    overrides = ({} if is_same else {"data.splits": ""}) | get_data_overrides(data, splits, split)
    return attach_data_objects(override_config(config, overrides), data)


@dataclasses.dataclass
class _UnexpectedKeyError(Exception):
    key: str
    valid_keys: list[str]


def _parse_sections(sections: Mapping[str, Any]) -> Config:
    names = [name for name in sections if name not in SHARED_SECTIONS]
    if not METHODS.keys() >= set(names):
        plugins.load_installed_plugins()
    names.sort(key=lambda name: (getattr(METHODS.get(name), "combination_order", 0), name))
    hints = {name: _get_type_hints(METHODS[name]) for name in names if name in METHODS}
    types = dict(_COMMON_SECTIONS)
    if not any(hint["encoder"] is FrameEncoder for hint in hints.values()):
        types |= {"encoder": VideoEncoder, "augment": AugmentationConfig}
    elif len(names) == 1:
        types |= {"encoder": FrameEncoder, "scenes": ScenesConfig}
    else:
        raise UserError(f"The methods {names} need different encoders. Remove all but one.")
    if mismatched := (sections.keys() - set(names)) ^ types.keys():
        name = min(mismatched)
        raise UserError(
            f"The config {'lacks' if name in types else 'cannot have'} the section {name!r}."
            f" {' + '.join(names)} needs {', '.join(types)}."
        )
    parsed: dict[str, Any] = {
        name: _parse_video_encoder(sections[name])
        if section_type is VideoEncoder
        else _parse_section(name, section_type, sections[name])
        for name, section_type in types.items()
    }
    methods = {
        name: _parse_section(
            name, hints[name]["recipe"] if name in hints else dict[str, Any], sections[name]
        )
        for name in names
    }
    return Config(**parsed, methods=methods)


def _parse_video_encoder(section: Any) -> VideoEncoder:
    values = _parse_section("encoder", dict[str, Any], section)
    name = str(values.get("name"))
    if name not in BACKBONES:
        plugins.load_installed_plugins()
    if name not in BACKBONES:
        raise UnknownBackboneError(
            f"Unknown encoder.name {name!r}. Use one of {', '.join(BACKBONES)}, or load the file or"
            " install the plugin that registers it."
        )
    config_class, factory = BACKBONES[name]
    shared = {key: values.pop(key) for key in SHARED_KEYS if key in values}
    # Every preset has the built-in backbones' keys, which another backbone need not define.
    for key, default in dataclasses.asdict(ConvBackboneConfig()).items():
        if key not in _get_type_hints(config_class) and values.get(key) == default:
            del values[key]
    backbone = {"backbone_config": _parse_section("encoder", config_class, values)}
    return _parse_section("encoder", VideoEncoder, shared | backbone | {"factory": factory})


def _parse_section(name: str, section_type: Any, values: Any) -> Any:
    hints = _get_type_hints(section_type) if dataclasses.is_dataclass(section_type) else {}
    if isinstance(values, Mapping):
        values = {key: _split_sequence(hints.get(key), value) for key, value in values.items()}
    try:
        return _create_adapter(section_type).validate_python([values])[0]
    except pydantic.ValidationError as error:
        # A misspelled key also causes a missing one.
        first = max(error.errors(), key=lambda e: e["type"] == "unexpected_keyword_argument")
        key = ".".join([name, *(part for part in first["loc"] if isinstance(part, str))])
        if first["type"] == "unexpected_keyword_argument":
            raise _UnexpectedKeyError(key, [f"{name}.{field}" for field in hints]) from None
        value = "" if isinstance(first["input"], Mapping) else f"={first['input']!r}"
        rule = first["msg"].removeprefix("Value error, ")
        raise UserError(f"Invalid config value {key}{value}: {rule}.") from error


def _split_sequence(field_type: Any, value: Any) -> Any:
    """Converts the text or scalar value of a tuple field, such as `2,5`, to a list."""
    is_sequence = (typing.get_origin(field_type) or field_type) in (tuple, list)
    if is_sequence and isinstance(value, str | int | float):
        return re.findall(r"[^\s,()[\]'\"]+", str(value))
    return value


@functools.lru_cache(256)
def _create_adapter(section_type: Any) -> pydantic.TypeAdapter:
    # Pydantic accepts options only for a container of a plain dataclass.
    return pydantic.TypeAdapter(list[section_type], config=_VALIDATION)


def _get_type_hints(cls: Any) -> dict[str, Any]:
    try:
        return _cached_type_hints(cls)
    except NameError as error:
        raise UserError(
            f"Cannot resolve an annotation of {cls.__name__}: {error}. Define that name at the top"
            " level of the same module."
        ) from error


def _create_unknown_key_error(key: str, valid_keys: Iterable[str]) -> UnknownKeyError:
    candidates = sorted(set(valid_keys) - {key})
    matches = [candidate for candidate in candidates if candidate.endswith(f".{key}")]
    matches = matches or difflib.get_close_matches(key, candidates, 1)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    return UnknownKeyError(f"Unknown config key {key!r}.{suggestion}")
