"""Errors that the user can correct."""


class UserError(Exception):
    """A problem whose one-line message names the cause and the fix."""


class ArgumentError(UserError):
    """An invalid value of one parameter. The command line adds the name of its flag.

    Attributes:
        parameter: A parameter of the Python interface, such as `workdir`, or a dotted config key.
    """

    def __init__(self, parameter: str, message: str) -> None:
        super().__init__(parameter, message)
        self.parameter, self.message = parameter, message

    def __str__(self) -> str:
        return self.message


class EmptyListError(UserError):
    """A list or segment table without rows."""


class FileAccessError(UserError, OSError):
    """A failed read or write. The message names the operation and the path."""


class VideoDecodeError(UserError):
    """A file that cannot be decoded as video."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"Cannot read {self.path!r}: {self.reason}. Replace or remove the file."
