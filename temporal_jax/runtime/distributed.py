"""Multi-process jobs: initialization, sharding and collectives. One process needs no network."""

import contextlib
import faulthandler
import os
import pickle
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from data_pipelines.errors import UserError
from temporal_jax.runtime.compilation import enable_compilation_cache

_MAX_GATHER_BYTES = 1 << 26
_HEARTBEAT_TIMEOUT_SECONDS = 60
# A process that is blocked, as on a failed mount, still sends heartbeats. The watchdog's timeout
# is this multiple of the heartbeat timeout.
_WATCHDOG_TIMEOUT_FACTOR = 30


def initialize_runtime() -> None:
    """Enables the compilation cache and joins any multi-process job. Precedes all computation."""
    enable_compilation_cache()
    initialize_distributed()


def initialize_distributed() -> None:
    """Joins the job that the `TEMPORAL_JAX_HOSTS` environment variable describes, if any."""
    count = os.environ.get("TEMPORAL_JAX_HOSTS", "1")
    if count == "1" or jax.distributed.is_initialized():
        return
    # The service would consume SIGTERM, which the training loop handles.
    jax.config.update("jax_enable_preemption_service", False)
    if count == "auto":
        jax.distributed.initialize(
            local_device_ids=_list_slurm_gpus(), heartbeat_timeout_seconds=_get_heartbeat_timeout()
        )
        return
    index, address = (os.environ.get(f"TEMPORAL_JAX_{key}", "") for key in ("HOST", "COORDINATOR"))
    if not (count.isdecimal() and index.isdecimal() and int(index) < int(count) and ":" in address):
        raise UserError(
            f"TEMPORAL_JAX_HOSTS is {count!r}. Set it to `auto`, or to a count with"
            " TEMPORAL_JAX_HOST (from 0) and TEMPORAL_JAX_COORDINATOR (NAME:PORT of host 0)."
        )
    jax.distributed.initialize(
        address,
        int(count),
        int(index),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if address.startswith("127.") else None,
        heartbeat_timeout_seconds=_get_heartbeat_timeout(),
    )
    wait_for_all_processes()  # Opens the connections while the processes are synchronized.


def is_multiprocess() -> bool:
    return jax.process_count() > 1


def is_primary_process() -> bool:
    """Whether this process writes the files and prints the results."""
    return jax.process_index() == 0


def get_local_shard[T](items: Sequence[T]) -> Sequence[T]:
    """Returns this process's slice of `items`. In process order, the slices make up `items`."""
    index, count = jax.process_index(), jax.process_count()
    return items[index * len(items) // count : (index + 1) * len(items) // count]


def all_gather_objects[T](value: T) -> list[T]:
    """Returns the `value` of each process. Every process must call it."""
    if not is_multiprocess():
        return [value]
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    # Sizes in KiB fit JAX's 32-bit integers. Chunks of a power of two rarely cause recompilation.
    max_size = int(multihost_utils.process_allgather(np.int32(len(data) // 1024 + 1)).max()) * 1024
    chunk_size = min(1 << max_size.bit_length(), _MAX_GATHER_BYTES // jax.process_count())
    data = np.pad(data, (0, -(-max_size // chunk_size) * chunk_size - len(data)))
    chunks = [multihost_utils.process_allgather(chunk) for chunk in data.reshape(-1, chunk_size)]
    return [pickle.loads(row.tobytes()) for row in np.concatenate(chunks, 1)]


def wait_for_all_processes() -> None:
    all_gather_objects(None)


def run_on_all_processes[T](action: Callable[[], T]) -> T:
    """Calls `action`. If it raises `UserError` or `OSError` in any process, all raise that."""
    if not is_multiprocess():
        return action()
    local_error = None
    try:
        result = action()
    except (UserError, OSError) as error:
        local_error = error
    for gathered_error in all_gather_objects(local_error):
        if gathered_error:
            raise gathered_error
    return result


def run_on_primary_process[T](action: Callable[[], T]) -> T | None:
    """`run_on_all_processes`, where the other processes only wait, and get None."""
    return run_on_all_processes(action if is_primary_process() else lambda: None)


@contextlib.contextmanager
def start_watchdog() -> Iterator[Callable[[], None]]:
    """Yields a function that resets a timeout, at which a process of a multi-process job exits."""
    if not is_multiprocess():
        yield lambda: None
        return
    timeout = _WATCHDOG_TIMEOUT_FACTOR * _get_heartbeat_timeout()
    try:
        yield lambda: faulthandler.dump_traceback_later(timeout, exit=True)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _list_slurm_gpus() -> list[int] | None:
    """Returns all GPUs of the node for a Slurm step with one task per node. JAX would take one."""
    tasks, nodes = (os.environ.get(f"SLURM_STEP_NUM_{name}") for name in ("TASKS", "NODES"))
    if tasks != nodes or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    return list(range(int(os.environ.get("SLURM_GPUS_ON_NODE", "0")))) or None


def _get_heartbeat_timeout() -> int:
    seconds = os.environ.get("TEMPORAL_JAX_HOST_TIMEOUT", str(_HEARTBEAT_TIMEOUT_SECONDS))
    if not seconds.isdecimal() or not int(seconds):
        raise UserError(f"TEMPORAL_JAX_HOST_TIMEOUT is {seconds!r}. Set it to whole seconds.")
    return int(seconds)
