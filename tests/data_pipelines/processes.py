"""Helpers for tests that start and signal processes."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

TIMEOUT_SECONDS = 120


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def is_running(pid):
    """A zombie does not count, because a container may have no process that reaps orphans."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def list_children(pid):
    files = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in files for child in file.read_text().split()]


@contextlib.contextmanager
def start_python(code, *arguments):
    """Yields a process whose standard output is a pipe, and kills it afterwards."""
    command = [sys.executable, "-u", "-c", code, *map(str, arguments)]
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "2"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()
