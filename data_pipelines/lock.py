"""An exclusive lock on a directory, which a killed job does not keep."""

import contextlib
import errno
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import IO

from etils import epath

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError, UserError

# The holder of a lease rewrites its file at this interval. It expires after four intervals.
_RENEWAL_SECONDS = 10.0
_FLOCK_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def acquire_lock(
    directory: epath.Path, file_name: str = ".lock", busy_error: UserError | None = None
) -> Iterator[Callable[[], None]]:
    """Locks `directory` with `flock` or, in a bucket and where that is unsupported, a lease.

    Args:
        directory: Created if it does not exist.
        file_name: The lock file. Locks with different names are independent.
        busy_error: Raised if another job holds the lock. By default it names `workdir`.

    Yields:
        A function that raises `busy_error` if another job has since taken over the lease.
    """
    busy_error = busy_error or ArgumentError(
        "workdir",
        f"Another job is training in {str(directory)!r}. Stop it, or set workdir to another"
        " directory.",
    )
    file = directory / file_name
    with contextlib.ExitStack() as stack:
        with file_io.translate_os_errors("lock", file):
            if stream := None if file_io.is_remote(file) else _open_locked(file, busy_error):
                stack.enter_context(stream)
                stack.callback(file.unlink, missing_ok=True)
            check = (lambda: None) if stream else stack.enter_context(_hold_lease(file, busy_error))
        yield check


def _open_locked(file: epath.Path, busy_error: UserError) -> IO[bytes] | None:
    """Returns `file`, open and locked, or None if its file system does not support `flock`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with contextlib.ExitStack() as on_failure:
            stream = on_failure.enter_context(open(file, "ab"))
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise busy_error from None
            except OSError as error:
                if error.errno in _FLOCK_UNSUPPORTED:
                    return None
                raise
            # The previous holder may have unlinked the file between `open` and `flock`.
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(stream.fileno()), os.stat(file)):
                    on_failure.pop_all()
                    return stream


@contextlib.contextmanager
def _hold_lease(file: epath.Path, busy_error: UserError) -> Iterator[Callable[[], None]]:
    """A holder is alive if `file` changes, so the hosts' clocks need not agree."""
    owner, is_released = uuid.uuid4().hex, threading.Event()

    def read_lease() -> str:
        with file_io.translate_os_errors("read", file), contextlib.suppress(FileNotFoundError):
            return file.read_text()
        return ""

    def check_owner() -> None:
        if not read_lease().startswith(owner):
            raise busy_error

    def renew_lease() -> None:
        while not is_released.wait(_RENEWAL_SECONDS):
            with contextlib.suppress(OSError):  # The next renewal may succeed.
                if not read_lease().startswith(owner):
                    return
                file_io.write_text_atomically(file, f"{owner} {time.time()}")

    previous, deadline = read_lease(), time.monotonic() + 4 * _RENEWAL_SECONDS
    while previous and time.monotonic() < deadline:
        time.sleep(_RENEWAL_SECONDS / 10)
        if (current := read_lease()) not in ("", previous):
            raise busy_error
        previous = current
    file_io.write_text_atomically(file, owner)
    time.sleep(_RENEWAL_SECONDS / 5)  # Of two jobs that start together, the later writer wins.
    check_owner()
    thread = threading.Thread(target=renew_lease, daemon=True)
    thread.start()
    try:
        yield check_owner
    finally:
        is_released.set()
        thread.join()
        if read_lease().startswith(owner):
            file.unlink()
