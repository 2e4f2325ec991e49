"""Writes an embeddings `.npz` in constant memory, and resumes after an interruption."""

import contextlib
import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import platformdirs
from etils import epath

from data_pipelines import file_io, lock
from data_pipelines.errors import ArgumentError
from temporal_jax.storage.output_files import PRODUCER

_COPY_BYTES = 1 << 22


def is_embeddings_file(stream: IO[bytes]) -> bool:
    return zipfile.ZipFile(stream).comment == PRODUCER.encode()


class EmbeddingWriter:
    """Appends rows to a file in a work directory, and converts that to the `.npz` at the end.

    Attributes:
        chunk_count: The number of chunks appended, in this process and in earlier ones.
        failures: The reason for each unreadable video, by index.
    """

    def __init__(self, directory: Path, job_digest: str, feature_count: int) -> None:
        self._rows_file, self._progress_file = directory / "rows", directory / "progress.json"
        self._job_digest = job_digest
        self._dtype = np.dtype(
            [("video", "<i8"), ("start", "<f8"), ("end", "<f8"), ("vector", "<f4", feature_count)]
        )
        self.chunk_count, self._row_count = 0, 0
        self.failures: dict[int, str] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            progress = json.loads(self._progress_file.read_text())
            is_complete = self._rows_file.stat().st_size >= progress["rows"] * self._dtype.itemsize
            if progress["job"] == job_digest and is_complete:
                self.chunk_count, self._row_count = progress["chunks"], progress["rows"]
                self.failures = dict(progress["failures"])
        with self._rows_file.open("ab") as stream:
            stream.truncate(self._row_count * self._dtype.itemsize)

    def append_chunk(self, columns: Sequence[np.ndarray], failures: Mapping[int, str]) -> None:
        """Appends the columns video index, start, end and vector, and records the progress."""
        rows = np.empty(len(columns[0]), self._dtype)
        for name, column in zip(self._dtype.names or (), columns, strict=True):
            rows[name] = column
        file = self._rows_file
        with file_io.translate_os_errors("write", file), file.open("ab") as stream:
            stream.write(rows.tobytes())
            stream.flush()
            os.fsync(stream.fileno())
        self.chunk_count, self._row_count = self.chunk_count + 1, self._row_count + len(rows)
        self.failures = {**failures, **self.failures}
        progress = {
            "job": self._job_digest,
            "chunks": self.chunk_count,
            "rows": self._row_count,
            "failures": list(self.failures.items()),
        }
        file_io.write_text_atomically(self._progress_file, json.dumps(progress))

    def write_archive(
        self,
        file: epath.Path,
        video_columns: Mapping[str, Sequence[str]],
        has_times: bool,
        metadata: Mapping[str, str | float],
    ) -> int:
        """Writes the rows of the readable videos, if there are any, and returns their count.

        Args:
            file: The `.npz` file.
            video_columns: Columns with a value for each video, which each of its rows repeats.
            has_times: Whether to write `start` and `end`.
            metadata: Written as 0-d arrays.
        """
        row_count = sum(map(len, self._read_rows()))
        by_video = {name: np.array(values, str) for name, values in video_columns.items()}
        columns = dict.fromkeys(by_video, "video") | {"embeddings": "vector"}
        columns |= {"start": "start", "end": "end"} if has_times else {}
        if not row_count:
            return 0
        with file_io.open_atomically(file) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.comment = PRODUCER.encode()
            for name, field in columns.items():
                dtype = by_video[name].dtype if field == "video" else self._dtype[field]
                header = {
                    "descr": np.lib.format.dtype_to_descr(dtype.base),
                    "fortran_order": False,
                    "shape": (row_count, *dtype.shape),
                }
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    for rows in self._read_rows(dtype.itemsize):
                        values = by_video[name][rows[field]] if field == "video" else rows[field]
                        member.write(values.tobytes())
            for name, value in metadata.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.lib.format.write_array(member, np.array(value), allow_pickle=False)
        return row_count

    def _read_rows(self, extra_row_bytes: int = 0) -> Iterator[np.ndarray]:
        count = max(1, _COPY_BYTES // (self._dtype.itemsize + extra_row_bytes))
        with self._rows_file.open("rb") as stream:
            while len(rows := np.fromfile(stream, self._dtype, count)):
                yield rows[~np.isin(rows["video"], list(self.failures))]


@contextlib.contextmanager
def open_embedding_writer(
    file: epath.Path, job_digest: str, feature_count: int
) -> Iterator[EmbeddingWriter]:
    """Yields a writer, with the rows of an interrupted job that had the same `job_digest`."""
    directory = Path(file.parent, f".{file.name}.partial")
    if file_io.is_remote(file):
        name = hashlib.sha256(os.fsencode(file)).hexdigest()[:16]
        directory = platformdirs.user_cache_path(PRODUCER) / "embeddings" / name
    busy_error = ArgumentError("out", f"Another job is writing {str(file)!r}. Stop it first.")
    with contextlib.ExitStack() as stack:
        with file_io.translate_os_errors("write", file):
            stack.enter_context(lock.acquire_lock(epath.Path(directory), busy_error=busy_error))
            writer = EmbeddingWriter(directory, job_digest, feature_count)
        try:
            yield writer
        except BaseException:
            if not writer.chunk_count:  # There is nothing to resume.
                shutil.rmtree(directory, ignore_errors=True)
            raise
    shutil.rmtree(directory, ignore_errors=True)
