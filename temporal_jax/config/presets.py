"""Loads the values of a config from a preset, a Python file or a mapping."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from data_pipelines.errors import ArgumentError
from temporal_jax.config import plugins
from temporal_jax_configs import PRESETS

type ConfigSource = str | os.PathLike[str] | ConfigDict | Mapping[str, Any]


class LoadedConfig(NamedTuple):
    """A config's nested values, and the grids of any `get_sweep()`."""

    values: dict[str, Any]
    grids: list[dict[str, Any]]


def load_config(source: ConfigSource) -> LoadedConfig:
    """Loads a preset's name, the path of a file that defines `get_config()`, or a mapping."""
    if isinstance(source, ConfigDict | Mapping):
        return LoadedConfig(_to_plain_values(source), [])
    if isinstance(source, str) and source in PRESETS:
        return _call_config_functions(PRESETS[source], source)
    if hasattr(source, "get_config"):
        return _call_config_functions(source, repr(source))
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(
            "config",
            f"config has type {type(source).__name__}. Expected a preset's name, a path, a"
            " ConfigDict or a dict.",
        )
    name = os.fspath(source)
    if not name.endswith(".py"):
        raise ArgumentError(
            "config", f"Unknown preset {name!r}. Use {', '.join(PRESETS)}, or a FILE.py."
        )
    module = plugins.execute_file(name, "config")
    if not hasattr(module, "get_config"):
        raise ArgumentError("config", f"The config file {name!r} must define get_config().")
    with plugins.translate_user_errors(Path(str(module.__file__))):
        return _call_config_functions(module, name)


def _call_config_functions(owner: Any, name: str) -> LoadedConfig:
    values = owner.get_config()
    grids = owner.get_sweep() if hasattr(owner, "get_sweep") else []
    if not isinstance(values, ConfigDict | Mapping):
        raise ArgumentError(
            "config",
            f"get_config() of {name!r} returned {type(values).__name__}. It must return a"
            " ConfigDict or a dict.",
        )
    if not isinstance(grids, list | tuple) or not all(hasattr(grid, "keys") for grid in grids):
        raise ArgumentError("config", f"get_sweep() of {name!r} must return a list of dicts.")
    return LoadedConfig(_to_plain_values(values), [{**grid} for grid in grids])


def _to_plain_values(values: Any) -> Any:
    if not isinstance(values, ConfigDict | Mapping):
        return values
    return {key: _to_plain_values(value) for key, value in values.items()}
