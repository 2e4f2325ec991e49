"""The files of a published model, wherever they are stored."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import pydantic

from data_pipelines import file_io
from data_pipelines.errors import UserError
from data_pipelines.sources import PathLike

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
_HUB_PREFIX = "hf:/"


class ModelFiles(Protocol):
    """The source of a model's files."""

    @property
    def name(self) -> str:
        """Identifies the model in error messages."""

    @property
    def reference(self) -> str:
        """Identifies the same files later, from any working directory."""

    def fetch_file(self, file_name: str) -> Path | None:
        """Returns a local path of the file, or None if the model has no such file."""


@dataclasses.dataclass(frozen=True)
class _Directory:
    name: str
    reference: str
    local_directory: Path

    def fetch_file(self, file_name: str) -> Path | None:
        file = self.local_directory / file_name
        return file if file.is_file() else None


def is_pretrained(source: PathLike) -> bool:
    """Whether `source` is an `hf://` reference, or a directory with a Hugging Face config.json."""
    if os.fspath(source).startswith(_HUB_PREFIX):
        return True
    directory = file_io.resolve_path(source)
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
    except OSError:
        return False
    except ValueError:  # `read_pretrained` reports the corrupt file.
        return (directory / WEIGHTS_FILE).exists()
    return isinstance(config, dict) and not config.keys().isdisjoint({"model_type", "architecture"})


def needs_download(source: str) -> bool:
    """Whether `source` is an `hf://` reference, other than to a commit with cached weights."""
    if not source.startswith(_HUB_PREFIX):
        return False
    from temporal_jax.pretrained import hub  # The client is slow to import.

    return not hub.has_cached_file(source, WEIGHTS_FILE)


@contextlib.contextmanager
def open_model_files(source: PathLike) -> Iterator[ModelFiles]:
    name = os.fspath(source)
    if name.startswith(_HUB_PREFIX):
        from temporal_jax.pretrained import hub  # The client is slow to import.

        yield hub.resolve_reference(name)
        return
    reference = file_io.get_absolute_path(name)
    with file_io.stage_locally(reference) as directory:
        with file_io.translate_os_errors("read", name):
            file_io.download_staged(reference, directory)
        yield _Directory(name, reference, directory)


def require_file(files: ModelFiles, file_name: str) -> Path:
    if (file := files.fetch_file(file_name)) is None:
        raise UserError(
            f"The model {files.name!r} has no {file_name}. Use a model with {CONFIG_FILE}, its"
            f" preprocessor's config if it has one, and all weights in {WEIGHTS_FILE}."
        )
    return file


def create_corrupt_file_error(file: Path, cause: object) -> UserError:
    return UserError(f"{str(file)!r} is corrupt ({cause}). Delete it, and download it again.")


def read_json[T](files: ModelFiles, file_name: str, schema: type[T]) -> T:
    """Parses a file into `schema`, whose types admit only the variants that are implemented."""
    file = require_file(files, file_name)
    with file_io.translate_os_errors("read", file):
        content = file.read_bytes()
    try:
        return pydantic.TypeAdapter(schema).validate_json(content)
    except pydantic.ValidationError as error:
        details: Any = error.errors()[0]
        if not details["loc"]:
            raise create_corrupt_file_error(file, details["msg"]) from error
        key, reason = ".".join(map(str, details["loc"])), details["msg"].removeprefix("Input ")
        problem = f"{key}={details['input']!r} ({reason})"
        raise UserError(
            f"The model {files.name!r} is not supported: its {file_name} has"
            f" {f'no {key}' if details['type'] == 'missing' else problem}."
        ) from error
