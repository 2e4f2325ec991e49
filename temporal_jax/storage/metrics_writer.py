"""A run's metrics, as JSON lines and as TensorBoard events."""

import contextlib
import json
import time
from collections.abc import Mapping

from etils import epath

from data_pipelines import file_io
from data_pipelines.errors import UserError

_UPLOAD_INTERVAL_SECONDS = 60


def read_metrics(file: epath.Path) -> list[dict[str, float]]:
    """Returns the logged rows, except a last one that a killed job truncated."""
    with file_io.translate_os_errors("read", file):
        try:
            lines = file.read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:
            return []
    rows: list[dict[str, float]] = []
    try:
        for line in lines:
            rows.append(json.loads(line))
    except ValueError as error:
        raise UserError(
            f"Line {len(rows) + 1} of {str(file)!r} is not valid JSON. Delete that line."
        ) from error
    return rows


class MetricsWriter(contextlib.AbstractContextManager):
    """Appends to both logs. For a bucket, it writes local files and uploads them periodically.

    Args:
        file: The JSON lines. Rows after `start_step` are dropped.
        events_directory: The TensorBoard directory, beside `file`.
        start_step: The step from which the run continues.
    """

    def __init__(self, file: epath.Path, events_directory: epath.Path, start_step: int) -> None:
        from tensorboardX import event_file_writer  # It is slow to import.
        from tensorboardX.proto.event_pb2 import SessionLog

        rows = [row for row in read_metrics(file) if row["step"] <= start_step]
        self._file, self._events_directory = file, events_directory
        self._upload_time = time.monotonic()
        with (
            contextlib.ExitStack() as stack,
            file_io.translate_os_errors("write", events_directory),
        ):
            self._local = stack.enter_context(file_io.stage_locally(file.parent))
            lines = "".join(json.dumps(row) + "\n" for row in rows)
            file_io.write_text_atomically(self._local / file.name, lines)
            (self._local / events_directory.name).mkdir(exist_ok=True)
            # `SummaryWriter` has a thread that dies on a full disk. Without the suffix, two files
            # from the same second would collide.
            prefix = str(self._local / events_directory.name / "events")
            self._events = event_file_writer.EventsWriter(prefix, f".from-{start_step}")
            stack.callback(self._events.close)
            # TensorBoard then drops the later steps of an earlier attempt.
            self._write_event(start_step + 1, session_log=SessionLog(status=SessionLog.START))
            self._stack = stack.pop_all()

    def write_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        from tensorboardX import summary

        line = json.dumps({"step": step, "time": time.time(), **metrics}) + "\n"
        with (
            file_io.translate_os_errors("write", self._file),
            (self._local / self._file.name).open("a") as stream,
        ):
            stream.write(line)
        with file_io.translate_os_errors("write", self._events_directory):
            for name, value in metrics.items():
                self._write_event(step, summary=summary.scalar(name, value))
            self._events.flush()
        if time.monotonic() - self._upload_time > _UPLOAD_INTERVAL_SECONDS:
            self.upload_logs()

    def upload_logs(self) -> None:
        with file_io.translate_os_errors("upload", self._file):
            file_io.upload_staged(self._local, self._file.parent)
        self._upload_time = time.monotonic()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with file_io.translate_os_errors("write", self._events_directory), self._stack:
            if error_type is None:
                self._events.flush()
                self.upload_logs()

    def _write_event(self, step: int, **content: object) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
