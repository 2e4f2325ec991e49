"""The versioned JSON file that identifies a directory as a run, sweep, store or export."""

import json
from collections.abc import Iterable
from typing import Any

from etils import epath

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.file_io import translate_os_errors


def read_metadata(file: epath.Path, format_name: str, newest_version: int) -> dict[str, Any]:
    """Parses `file`, and checks that its `format_version` is from 1 to `newest_version`."""
    try:
        with translate_os_errors("read", file):
            metadata = json.loads(file.read_bytes())
        version = metadata["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{str(file)!r} does not describe a temporal-jax {format_name}."
            " Restore the file, or use another directory."
        ) from error
    if version not in range(1, newest_version + 1):
        raise UserError(
            f"The {format_name} {str(file.parent)!r} has format {version}, and this release reads"
            f" up to format {newest_version}. Upgrade temporal-jax."
        )
    return metadata


def check_output_directory(
    metadata_file: epath.Path,
    format_name: str,
    reserved_paths: Iterable[epath.Path],
    parameter: str,
) -> None:
    """Raises if writing beside `metadata_file` would replace files of another program.

    Args:
        metadata_file: If it exists, the directory already has the format `format_name`.
        format_name: `run`, `sweep` or `store`.
        reserved_paths: Entries that must not exist in any other directory. Evaluated lazily.
        parameter: The argument that named the directory.
    """
    directory = metadata_file.parent
    if not directory.exists():
        return
    if not directory.is_dir():
        raise ArgumentError(
            parameter, f"{str(directory)!r} is a file. Set {parameter} to a directory."
        )
    existing = None if metadata_file.exists() else next(filter(_exists, reserved_paths), None)
    # A concurrent job writes the metadata file before any other.
    if existing and not metadata_file.exists():
        raise ArgumentError(
            parameter,
            f"{str(directory)!r} is not a temporal-jax {format_name}, but contains"
            f" {existing.name!r}. Set {parameter} to a new directory.",
        )


def _exists(path: epath.Path) -> bool:
    return path.exists()
