"""An in-memory cache for results that take a pass over whole files."""

import hashlib
import os
import sys
import threading
from collections.abc import Buffer, Callable, Iterable
from typing import Any

import cachetools

# The key and the cache's bookkeeping.
_ENTRY_OVERHEAD_BYTES = 512


def _estimate_bytes(value: Any) -> int:
    if isinstance(value, Buffer):
        return memoryview(value).nbytes
    items = value if isinstance(value, tuple | list) else ()
    return sys.getsizeof(value) + sum(map(_estimate_bytes, items))


_cache: cachetools.LRUCache = cachetools.LRUCache(
    1 << 27, lambda value: _ENTRY_OVERHEAD_BYTES + _estimate_bytes(value)
)


@cachetools.cached(
    _cache, key=lambda kind, version, compute: (kind, version), condition=threading.Condition()
)
def get_or_compute[T](kind: str, version: bytes, compute: Callable[[], T]) -> T:
    """Returns `compute()`, which is called again only for another `kind` or `version`."""
    return compute()


def hash_file_versions(paths: Iterable[str]) -> bytes:
    """Returns a digest of file metadata that changes when any of `paths` is written or replaced."""
    digest = hashlib.sha256()
    for path in paths:
        status = os.stat(path)
        # Network file systems may give every file the same inode number.
        identity = os.path.abspath(path), status.st_ino
        version = *identity, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        digest.update(ascii(version).encode())
    return digest.digest()
