"""Process and thread pools whose workers never outlive their parent."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

import joblib
from joblib.externals import loky
from tqdm.auto import tqdm

from data_pipelines.decoding.arrays import ArrayLocation
from data_pipelines.errors import UserError
from data_pipelines.videos import Video

# Threads finish fewer videos than this before processes could start.
_MIN_VIDEOS_FOR_PROCESSES = 500
_PARENT_POLL_SECONDS = 0.1


def map_in_processes[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    worker_count: int,
    initializer: Callable[[], object] | None = None,
) -> Generator[Result, None, None]:
    """Yields `function(item)` for each item, in completion order.

    The workers exit when the generator ends or is closed, and when this process dies.

    Args:
        function: Serialized with cloudpickle, so it may be a closure.
        items: Its arguments.
        worker_count: The number of processes. With 1, this process calls `function` itself.
        initializer: Called once in each worker process, and never in this process.

    Raises:
        UserError: If a worker is killed.
    """
    if worker_count <= 1:
        yield from map(function, items)
        return
    # `joblib.Parallel` would keep its idle workers, and their accelerator memory, for reuse.
    executor = loky.ProcessPoolExecutor(
        worker_count, initializer=initialize_worker, initargs=(os.getpid(), initializer)
    )
    try:
        with _translate_worker_errors():
            futures = (executor.submit(function, item) for item in items)
            yield from (future.result() for future in concurrent.futures.as_completed(futures))
        executor.shutdown()  # A normal exit lets the workers release their semaphores.
    finally:
        executor.shutdown(kill_workers=True)


@contextlib.contextmanager
def open_video_pool(
    videos: Sequence[Video], use_processes: bool = True
) -> Iterator[joblib.Parallel]:
    """Yields a pool on all cores that returns ordered generators. Arrays always use threads."""
    has_arrays = any(isinstance(video.location, ArrayLocation) for video in videos)
    pool = joblib.Parallel(
        -1,
        prefer="processes" if use_processes and not has_arrays else "threads",
        return_as="generator",
        initializer=initialize_worker,
        # Idle workers are reused only if these are equal, and paths may be relative.
        initargs=(os.getpid(), None, os.getcwd()),
    )
    with _translate_worker_errors(), pool:
        yield pool


def map_videos[T](function: Callable[[Video], T], videos: Sequence[Video], title: str) -> list[T]:
    """Returns the results in order. A terminal shows a progress bar with `title`."""
    with open_video_pool(videos, len(videos) > _MIN_VIDEOS_FOR_PROCESSES) as pool:
        results = pool(map(joblib.delayed(function), videos))
        return list(tqdm(results, title, len(videos), leave=False, unit="video", disable=None))


def initialize_worker(
    parent_pid: int, initializer: Callable[[], object] | None = None, directory: str = "."
) -> None:
    """Makes this process ignore SIGINT and exit with `parent_pid`, then calls `initializer`."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_PARENT_POLL_SECONDS)
        os._exit(1)

    os.chdir(directory)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tqdm.set_lock(threading.RLock())  # The default is a semaphore, which a killed process leaks.
    # A process that Grain spawns inherits the start method, and does not know `loky`.
    multiprocessing.set_start_method("spawn", force=True)
    if initializer:
        initializer()


@contextlib.contextmanager
def _translate_worker_errors() -> Iterator[None]:
    try:
        yield
    except loky.process_executor.TerminatedWorkerError as error:
        raise UserError(
            "A worker process was killed, possibly because memory ran out. Run again with fewer"
            " processes or more memory."
        ) from error
