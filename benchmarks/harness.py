"""Times each implementation in a separate process, to isolate its threads and memory."""

import contextlib
import importlib
import io
import multiprocessing
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

# A function as `module:name`, and its arguments. Only the worker process imports the module.
FunctionCall = tuple[str, Mapping[str, Any]]
CORE_COUNT = len(os.sched_getaffinity(0))
_ROUND_SECONDS = 0.5
_SAMPLE_SIZE = 256


def get_peak_rss() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Workload(NamedTuple):
    """`run` dispatches the work, `wait` blocks on its result, and `get_outputs` converts that."""

    run: Callable[[], Any]
    wait: Callable[[Any], object] = id
    get_outputs: Callable[[Any], Mapping[str, Any]] = lambda _: {}
    get_peak_bytes: Callable[[], int] = get_peak_rss


class Timing(NamedTuple):
    """Seconds per round, peak memory, the warmup calls' outputs, and a command's start time.

    A command's `cpu_seconds` include those of its child processes.
    """

    seconds: list[float]
    peak_bytes: int
    outputs: Sequence[Mapping[str, Any]] = ()
    start_time: float = 0.0
    cpu_seconds: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def time_implementations(
    implementations: Mapping[str, FunctionCall], round_count: int, warmup_count: int = 1
) -> dict[str, Timing]:
    """Times each call's `Workload`. Rounds are interleaved, so machine load affects all equally."""
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(_start_worker()) for name in implementations}
        # Sequentially, because concurrent work would distort kernel autotuning.
        outputs = {
            name: workers[name].submit(_warm_up, call, warmup_count).result()
            for name, call in implementations.items()
        }
        seconds: dict[str, list[float]] = {name: [] for name in workers}
        for name in list(workers) * round_count:
            seconds[name].append(workers[name].submit(_time_round).result())
        return {
            name: Timing(seconds[name], worker.submit(_get_peak_bytes).result(), outputs[name])
            for name, worker in workers.items()
        }


def run_in_subprocess(function: str, **arguments: Any) -> Any:
    """Returns the result of one call, made in a new process."""
    with _start_worker() as worker:
        return worker.submit(_call_function, (function, arguments)).result()


def time_command(*argv: object, **environment: str) -> Timing:
    """Times a program from start to exit. `peak_bytes` is that of its largest process."""
    with tempfile.TemporaryFile() as output:
        start = time.time()
        process = subprocess.Popen(
            list(map(str, argv)), stdout=output, stderr=output, env=os.environ | environment
        )
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            process.kill()
        seconds = time.time() - start
        if status:
            output.seek(0)
            sys.exit(f"{argv} failed:\n{output.read().decode()}")
    return Timing([seconds], 1024 * usage.ru_maxrss, (), start, usage.ru_utime + usage.ru_stime)


def generate_triplets(config: Mapping[str, Any]) -> np.ndarray:
    """Returns a deterministic batch of random uint8 clip triplets."""
    clip = config["clip"]
    shape = config["train"]["batch_size"], 3, clip["frames"], clip["size"], clip["size"], 3
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def generate_arrays(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    return [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]


def sample_elements(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Concatenates evenly spaced elements of each array, sorted by name."""
    return np.concatenate(
        [arrays[name].flat[:: arrays[name].size // _SAMPLE_SIZE + 1] for name in sorted(arrays)]
    )


@contextlib.contextmanager
def _start_worker() -> Iterator[ProcessPoolExecutor]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.setpgrp) as worker:
        process_group = worker.submit(os.getpid).result()
        try:
            yield worker
        finally:  # Otherwise shutdown would wait for the pending call and for child processes.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process_group, signal.SIGKILL)


_workloads: list[Workload] = []
_repeat_count = [1]


def _call_function(call: FunctionCall) -> Any:
    module, _, name = call[0].partition(":")
    sys.stderr = io.StringIO()  # Hides progress bars. Exceptions still propagate.
    return getattr(importlib.import_module(module), name)(**call[1])


def _warm_up(call: FunctionCall, warmup_count: int) -> list[Mapping[str, Any]]:
    _workloads.append(workload := _call_function(call))
    return [workload.get_outputs(workload.run()) for _ in range(warmup_count)]


def _time_round() -> float:
    """Returns seconds per call. Short calls are dispatched repeatedly, as in a training loop."""
    (workload,), start = _workloads, time.perf_counter()
    for _ in range(_repeat_count[0] - 1):
        workload.run()
    workload.wait(workload.run())
    seconds = (time.perf_counter() - start) / _repeat_count[0]
    _repeat_count[0] = max(1, round(_ROUND_SECONDS / seconds))
    time.sleep(0.05)  # Thread pools spin briefly after a call.
    return seconds


def _get_peak_bytes() -> int:
    return _workloads[0].get_peak_bytes()
