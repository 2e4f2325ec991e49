"""Files on a disk or in a `gs://` bucket, with atomic writes."""

import concurrent.futures
import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import fsspec
from etils import epath

from data_pipelines.errors import FileAccessError


def is_remote(path: epath.PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def resolve_path(path: epath.PathLike) -> epath.Path:
    """Returns a local or `gs://` path, with `~` expanded."""
    if not is_remote(path):
        return epath.Path(path).expanduser()
    # Other hosts write to the same bucket, so a cached listing would be stale.
    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False
    return epath.Path(path)


def get_absolute_path(path: epath.PathLike) -> str:
    """Returns `path` independent of the working directory. An empty path stays empty."""
    name = os.fspath(path)
    return name if not name or is_remote(name) else os.path.abspath(os.path.expanduser(name))


@contextlib.contextmanager
def translate_os_errors(operation: str, path: epath.PathLike) -> Iterator[None]:
    """Raises an `OSError` as a `FileAccessError` that names `operation` and `path`."""
    try:
        yield
    except FileAccessError:
        raise
    except OSError as error:
        reason = error.strerror or str(error)
        raise FileAccessError(f"Cannot {operation} {os.fspath(path)!r}: {reason}.") from error


@contextlib.contextmanager
def open_atomically(path: epath.PathLike) -> Iterator[IO[bytes]]:
    """Yields a seekable stream whose content replaces `path` if the block succeeds.

    Several machines may write the same file concurrently.
    """
    file = resolve_path(path)
    with translate_os_errors("write", file), stage_locally(file.parent) as directory:
        partial = directory / f".{uuid.uuid4().hex}.partial"
        try:
            with partial.open("w+b") as stream:
                yield stream
            if is_remote(file):  # An upload is atomic.
                upload_staged(partial, file)
            else:
                partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


def write_bytes_atomically(path: epath.PathLike, data: bytes) -> None:
    with open_atomically(path) as stream:
        stream.write(data)


def write_text_atomically(path: epath.PathLike, text: str) -> None:
    # File names in `text` may not be UTF-8.
    write_bytes_atomically(path, text.encode(errors="backslashreplace"))


@contextlib.contextmanager
def stage_locally(directory: epath.PathLike) -> Iterator[Path]:
    """Yields a local directory: `directory` itself, or for a bucket a temporary one."""
    if is_remote(directory):
        with tempfile.TemporaryDirectory(prefix="temporal-jax-") as temporary:
            yield Path(temporary)
    else:
        yield Path(directory)


def upload_staged(staged: Path, path: epath.PathLike) -> None:
    """Copies a staged file, or all under a staged directory, if `path` is in a bucket."""

    # gcsfs's `put` frames a small file so that a server may drop a final carriage return.
    def upload_file(file: Path) -> None:
        with (
            file.open("rb") as source,
            (resolve_path(path) / file.relative_to(staged)).open("wb") as target,
        ):
            shutil.copyfileobj(source, target)

    if is_remote(path):
        with translate_os_errors("upload", path), concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(upload_file, filter(Path.is_file, [staged, *staged.rglob("*")])))


def download_staged(path: epath.PathLike, staged: Path) -> None:
    """Copies the directory `path` to `staged`, if `path` is in a bucket."""
    if is_remote(path):
        fsspec.filesystem("gcs").get(str(resolve_path(path)), str(staged), recursive=True)
