"""Protects files of other programs from being replaced by an output."""

import os
from collections.abc import Callable, Sequence
from typing import IO

from etils import epath

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError

# Each output format has a metadata field with this value.
PRODUCER = "temporal-jax"


def resolve_output_file(
    path: str | os.PathLike[str], suffixes: Sequence[str], parameter: str = "out"
) -> epath.Path:
    """Returns `path`, if it has one of `suffixes`. That keeps a typo from replacing a video."""
    file = file_io.resolve_path(path)
    if file.suffix.lower() not in suffixes or file.is_dir():
        raise ArgumentError(
            parameter,
            f"Cannot write {str(file)!r}. Set {parameter} to a file name that ends in"
            f" {suffixes[0]}.",
        )
    return file


def check_replaceable(
    file: epath.Path, is_own_output: Callable[[IO[bytes]], bool], overwrite: bool
) -> None:
    """Raises if `file` exists and `is_own_output` rejects its content, unless `overwrite`."""
    if overwrite or not file.exists():
        return
    with file_io.translate_os_errors("read", file), file.open("rb") as stream:
        try:
            is_recognized = is_own_output(stream)
        except Exception:  # Each format's parser has its own error types for foreign content.
            is_recognized = False
    if not is_recognized:
        raise ArgumentError(
            "overwrite",
            f"{str(file)!r} exists, and is not marked as an output of {PRODUCER}. Choose another"
            " path, or set overwrite.",
        )


def create_parent_directory(file: epath.Path) -> None:
    with file_io.translate_os_errors("create", file.parent):
        file.parent.mkdir(parents=True, exist_ok=True)
