"""Reads tasks in several threads, with a bounded number of batches in memory."""

import contextlib
import queue
import threading
from collections.abc import Generator, Sequence
from typing import NamedTuple

from data_pipelines.clip_stream import Batch, ClipIndices, ClipStream
from data_pipelines.windows import ReadTask

# Bounds the results that wait for an earlier, slower task.
_PENDING_TASKS_PER_THREAD = 4
_QUEUED_BATCH_COUNT = 4


class TaskBatch(NamedTuple):
    task_index: int
    batch: Batch


class TaskEnd(NamedTuple):
    """Follows a task's last batch. `results` has an item for each of its requests."""

    task_index: int
    results: list[ClipIndices]


def read_tasks(
    tasks: Sequence[ReadTask], stream: ClipStream
) -> Generator[TaskBatch | TaskEnd, None, None]:
    """Yields each task's batches in order, then its end. Tasks interleave. Closes `stream`."""
    thread_count = min(stream.thread_count, len(tasks))
    task_indices = queue.SimpleQueue[int | None]()
    messages = queue.Queue[TaskBatch | TaskEnd | BaseException](_QUEUED_BATCH_COUNT + thread_count)
    is_cancelled = threading.Event()

    def run_worker() -> None:
        try:
            while (index := task_indices.get()) is not None and not is_cancelled.is_set():
                results: list[ClipIndices] = []
                with contextlib.closing(stream.read_batches(tasks[index], results)) as batches:
                    for batch in batches:
                        if is_cancelled.is_set():
                            return
                        messages.put(TaskBatch(index, batch))
                messages.put(TaskEnd(index, results))
        except BaseException as error:
            messages.put(error)

    # As daemons, they cannot block the interpreter's exit if this generator is never closed.
    threads = [threading.Thread(target=run_worker, daemon=True) for _ in range(thread_count)]
    finished: set[int] = set()
    oldest, submitted_count = 0, 0
    for thread in threads:
        thread.start()
    try:
        while oldest < len(tasks):
            limit = min(len(tasks), oldest + _PENDING_TASKS_PER_THREAD * thread_count)
            for index in range(submitted_count, limit):
                task_indices.put(index)
            submitted_count = limit
            if isinstance(message := messages.get(), BaseException):
                raise message
            if isinstance(message, TaskEnd):
                finished.add(message.task_index)
            while oldest in finished:
                finished.remove(oldest)
                oldest += 1
            yield message
    finally:
        is_cancelled.set()
        for _ in threads:
            task_indices.put(None)
        for thread in threads:
            while thread.is_alive():
                with contextlib.suppress(queue.Empty):
                    messages.get_nowait()  # Unblocks a thread that waits in `put`.
                thread.join(0.001)
        stream.close()
