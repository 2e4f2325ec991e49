"""Loads the user's code that registers methods and backbones. A stored run never names any."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path

from data_pipelines.errors import ArgumentError, UserError

ENTRY_POINT_GROUP = "temporal_jax.plugins"
# In order, for worker processes to execute too.
executed_files: list[Path] = []
# Those that registered a backbone, without which a run that has it does not open.
backbone_files: list[Path] = []


@functools.cache
def load_installed_plugins() -> None:
    """Imports each entry point of `ENTRY_POINT_GROUP`, and calls those that are functions."""
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            if callable(plugin := entry_point.load()):
                plugin()
        except Exception as error:
            raise UserError(
                f"The plugin {entry_point.name!r} ({entry_point.value}) raised"
                f" {_describe_error(error)}. Fix or uninstall it."
            ) from error


def execute_file(path: str | os.PathLike[str], parameter: str) -> types.ModuleType:
    """Executes a Python file as a module, which can import the modules in its directory.

    Args:
        path: The file. Each call reads it again.
        parameter: The argument that named the file, for errors.
    """
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise ArgumentError(parameter, f"The {parameter} file {os.fspath(path)!r} does not exist.")
    module = types.ModuleType(f"_user_{hashlib.sha256(bytes(file)).hexdigest()[:16]}")
    module.__file__ = str(file)
    # Dataclasses and pickle look up a class's module by name.
    sys.modules[module.__name__] = module
    # Last, so that a file such as `random.py` in that directory shadows no library.
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    backbones_before = _list_backbones()
    with translate_user_errors(file):
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    if file not in executed_files:
        executed_files.append(file)
        if _list_backbones() != backbones_before:
            backbone_files.append(file)
    return module


@contextlib.contextmanager
def translate_user_errors(file: Path) -> Iterator[None]:
    """Raises any exception as a `UserError` that names the last line executed in `file`."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        line = f", line {lines[-1]}," if lines else ""
        raise UserError(f"{str(file)!r}{line} raised {_describe_error(error)}") from error


def _list_backbones() -> dict[str, object]:
    # Importing the registry takes seconds, which `presets` need not spend.
    registry = sys.modules.get("temporal_jax.encoders.registry")
    return dict(registry.list_custom_backbones()) if registry else {}


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
