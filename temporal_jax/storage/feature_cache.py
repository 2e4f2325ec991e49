"""A bounded cache of arrays in the user's cache directory."""

import contextlib
import hashlib
import json
import os
from typing import Any

import numpy as np
import platformdirs

from data_pipelines import file_io
from temporal_jax.storage.output_files import PRODUCER

_MAX_BYTES = 2 << 30


class FeatureCache:
    """Stores arrays by JSON-serializable keys, within `namespace`. A failed access is a miss."""

    def __init__(self, namespace: Any) -> None:
        self._namespace = namespace
        self._directory = platformdirs.user_cache_path(PRODUCER) / "features"

    def read_array(self, key: Any) -> np.ndarray | None:
        with contextlib.suppress(OSError, ValueError, EOFError):
            array = np.load(file := self._get_file(key))
            os.utime(file)
            return array
        return None

    def write_array(self, key: Any, array: np.ndarray) -> None:
        with contextlib.suppress(OSError):
            self._directory.mkdir(parents=True, exist_ok=True)
            with file_io.open_atomically(self._get_file(key)) as stream:
                np.save(stream, array)

    def evict_oldest(self) -> None:
        """Deletes the least recently used arrays of all namespaces, down to the size limit."""
        with contextlib.suppress(OSError):
            entries = [(entry.stat(), entry.path) for entry in os.scandir(self._directory)]
            excess_bytes = sum(status.st_size for status, _ in entries) - _MAX_BYTES
            for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
                if excess_bytes <= 0:
                    return
                os.unlink(path)
                excess_bytes -= status.st_size

    def _get_file(self, key: Any) -> str:
        name = hashlib.sha256(json.dumps([self._namespace, key]).encode()).hexdigest()[:32]
        return str(self._directory / f"{name}.npy")
