"""Converts SIGTERM to a request, at which the training loop saves and stops."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Preempted(SystemExit):
    """The run stopped at SIGTERM. The exit status is the usual one for that signal."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


@contextlib.contextmanager
def catch_sigterm() -> Iterator[threading.Event]:
    """Yields an event that SIGTERM sets, if this is the main thread."""
    event = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield event
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: event.set())
    try:
        yield event
    finally:
        signal.signal(signal.SIGTERM, previous_handler or signal.SIG_DFL)
