"""Distinguishes a corrupt checkpoint from a failure of the storage that holds it."""

import errno
import os
import re
import time
from collections.abc import Callable

from etils import epath

from data_pipelines.errors import UserError

_RETRY_DELAYS_SECONDS = (0.1, 1.0)
_PARSE_ERRORS = (ValueError, KeyError, TypeError, FileNotFoundError)
# TensorStore raises ValueError for I/O errors too, with a status code or an errno.
_STORAGE_STATUS = re.compile(
    r"^(UNKNOWN|UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|ABORTED"
    r"|CANCELLED|UNAUTHENTICATED):"
)
_ERRNO = re.compile(r"\[(?:os_error_code='|OS error |Errno )(\d+)")


class CorruptCheckpointError(UserError):
    """A checkpoint is incomplete, cannot be parsed, or fails its checksums."""


def read_with_retries[T](read: Callable[[], T], checkpoint: epath.Path) -> T:
    """Returns the result of `read`, which is called up to three times.

    Raises:
        CorruptCheckpointError: Every attempt failed to parse the checkpoint.
        UserError: Every attempt failed, and at least one for another reason.
    """
    causes = []
    for delay in (0, *_RETRY_DELAYS_SECONDS):
        time.sleep(delay)
        try:
            return read()
        except UserError:
            raise
        except Exception as error:  # Orbax wraps errors in many types, bare Exception too.
            causes.append(_find_root_cause(error))
    for cause in causes:
        if not _is_corruption(cause):
            raise UserError(
                f"Cannot read the checkpoint {str(checkpoint)!r}: {describe_storage_error(cause)}."
                " Nothing was changed. Check the storage, and try again."
            ) from cause
    raise CorruptCheckpointError(
        f"The checkpoint {str(checkpoint)!r} is corrupt ({type(causes[0]).__name__})."
        " Move it out of the run to use an earlier one."
    ) from causes[0]


def describe_storage_error(error: BaseException) -> str:
    """Returns the OS error within a message of Orbax or TensorStore, or else its beginning."""
    cause = _find_root_cause(error)
    if code := _find_errno(cause):
        return os.strerror(code)
    return " ".join(str(cause).split())[:200].rstrip(".") or type(cause).__name__


def _is_corruption(error: BaseException) -> bool:
    is_io_error = _find_errno(error) not in (None, errno.ENOENT) or _STORAGE_STATUS.match(
        str(error)
    )
    return isinstance(error, _PARSE_ERRORS) and not is_io_error


def _find_errno(error: BaseException) -> int | None:
    match = _ERRNO.search(str(error))
    return int(match[1]) if match else None


def _find_root_cause(error: BaseException) -> BaseException:
    while error.__cause__ and not isinstance(error, OSError):
        error = error.__cause__
    return error
