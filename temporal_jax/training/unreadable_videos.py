"""Records the videos that the loader skips, and limits their number."""

import contextlib
import json
import logging
import math

from etils import epath

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError, VideoDecodeError
from temporal_jax.runtime import distributed

# Each write replaces the whole file, so it waits until the list has grown by this factor.
_WRITE_GROWTH_FACTOR = 1.05
_log = logging.getLogger(__name__)


class UnreadableVideoLog(contextlib.AbstractContextManager):
    """Maintains `unreadable.jsonl`. Only the videos of this launch count toward the limit."""

    def __init__(self, file: epath.Path, video_count: int, max_fraction: float) -> None:
        self._file, self._video_count, self._max_fraction = file, video_count, max_fraction
        self._paths: set[str] = set()
        with file_io.translate_os_errors("read", file):
            self._lines = dict.fromkeys(file.read_text().splitlines() if file.exists() else [])
        self._written_count = len(self._lines)

    def record_error(self, error: VideoDecodeError) -> None:
        if error.path in self._paths:
            return
        self._paths.add(error.path)
        _log.warning("Skipping %r: %s.", error.path, error.reason)
        self._lines[json.dumps({"path": error.path, "reason": error.reason})] = None
        if len(self._lines) > _WRITE_GROWTH_FACTOR * self._written_count:
            self._write_file()
        if len(self._paths) > math.ceil(self._max_fraction * self._video_count):
            raise ArgumentError(
                "data.max_unreadable",
                f"At least {len(self._paths)} of {self._video_count} videos are unreadable, which"
                f" exceeds data.max_unreadable={self._max_fraction}. Replace or remove those in"
                f" {str(self._file)!r}, or raise that limit.",
            )

    def __exit__(self, *error: object) -> None:
        self._write_file()

    def _write_file(self) -> None:
        if len(self._lines) > self._written_count and distributed.is_primary_process():
            file_io.write_text_atomically(self._file, "".join(f"{line}\n" for line in self._lines))
            self._written_count = len(self._lines)
