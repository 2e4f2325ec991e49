"""Digests the source of custom methods and backbones, so that a resumed run detects changes."""

import ast
import functools
import hashlib
import inspect
import linecache
import sysconfig
import textwrap
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import data_pipelines
import temporal_jax_configs
from temporal_jax.config.schema import Config
from temporal_jax.methods.registry import METHODS

_BUILT_IN_DIRECTORIES = (
    f"{Path(__file__).parents[1]}/",
    *(f"{Path(str(p.__file__)).parent}/" for p in (data_pipelines, temporal_jax_configs)),
)
_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), "<")
# Their results are compared as config values, some of which may change.
_CONFIG_FUNCTIONS = ("get_config", "get_sweep")


def digest_user_code(config: Config) -> dict[str, str]:
    """Returns a digest for each source of the config's custom methods and backbone."""
    roots = [*map(METHODS.get, config.methods), getattr(config.encoder, "factory", None)]
    return {name: digest for root in roots for name, digest in digest_definition(root).items()}


def digest_definition(root: Any) -> dict[str, str]:
    """Digests each file that defines a class or function, and each local file that those import.

    A script or notebook also holds unrelated code, such as the call that starts training. There,
    only the functions and constants that `root` refers to count.
    """
    sources: dict[str, str] = {}
    root = root.func if isinstance(root, functools.partial) else root
    root_package = str(getattr(root, "__module__", "")).partition(".")[0]
    pending, visited = [root], {}
    while pending:
        value = pending.pop()
        if id(value) in visited:
            continue
        visited[id(value)] = value
        if isinstance(value, type):
            members = (m.fget if isinstance(m, property) else m for m in vars(value).values())
            pending += [*value.__bases__, *members]
            continue
        value, file, namespace = _locate_code(value)
        package = namespace.get("__name__", "").partition(".")[0]
        is_installed = file.startswith(_LIBRARY_DIRECTORIES) or "-packages/" in file
        is_library = is_installed and package != root_package
        if file in ("", "<string>") or file.startswith(_BUILT_IN_DIRECTORIES) or is_library:
            continue
        if package != "__main__":
            if file not in sources:
                sources[file] = _read_file_source(file)
                pending += namespace.values()
        elif isinstance(value, types.FunctionType):
            used = {n: namespace[n] for n in sorted(_list_names(value.__code__)) if n in namespace}
            constants = {n: v for n, v in used.items() if isinstance(v, int | float | str)}
            sources[value.__qualname__] = f"{_read_function_source(value)}{constants}"
            pending += used.values()
    return {
        name: hashlib.sha256(source.encode()).hexdigest()[:32]
        for name, source in sorted(sources.items())
        if source
    }


def find_changed_code(earlier: Mapping[str, str], current: Mapping[str, str]) -> str | None:
    """Returns the name of a source whose digest differs. Files may have moved."""
    if not earlier or set(earlier.values()) == set(current.values()):
        return None
    changed = (name for name, digest in current.items() if digest not in earlier.values())
    return next(changed, next(iter(earlier)))


def _locate_code(value: Any) -> tuple[Any, str, Mapping[str, Any]]:
    """Returns a module or an undecorated function, with its file and its globals."""
    if isinstance(value, types.ModuleType):
        return value, vars(value).get("__file__") or "", vars(value)
    if inspect.getattr_static(value, "__wrapped__", None) or isinstance(
        value, staticmethod | classmethod
    ):
        value = inspect.unwrap(value)
    if isinstance(value, types.FunctionType):
        return value, value.__code__.co_filename, value.__globals__
    return value, "", {}


def _list_names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _list_names(constant)


def _read_function_source(function: types.FunctionType) -> str:
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):  # A function from standard input has no source.
        return ""


def _read_file_source(file: str) -> str:
    """Returns a file's code without comments, formatting or config functions."""
    linecache.checkcache(file)
    return "\n".join(
        ast.unparse(node)
        for node in ast.parse("".join(linecache.getlines(file))).body
        if getattr(node, "name", "") not in _CONFIG_FUNCTIONS
    )
