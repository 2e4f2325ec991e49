"""Traces a few steps with the JAX profiler."""

import contextlib
import logging
from collections.abc import Callable, Iterator

import jax
from etils import epath

from data_pipelines import file_io
from temporal_jax.training.state import TrainState

# The first call compiles, during which the loader fills its buffers.
_WARMUP_CALLS = 2
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def trace_steps(
    directory: epath.Path, call_count: int
) -> Iterator[Callable[[int, TrainState], None]]:
    """Yields a function to call before each step call, with the number of calls so far."""
    with contextlib.ExitStack() as trace:

        def update_trace(call_index: int, state: TrainState) -> None:
            if not call_count or call_index not in (_WARMUP_CALLS, _WARMUP_CALLS + call_count):
                return
            jax.block_until_ready(state)
            if call_index > _WARMUP_CALLS:
                trace.close()
                return
            local = trace.enter_context(file_io.stage_locally(directory))
            trace.callback(_log.info, "Wrote a profiler trace in %s.", directory)
            trace.callback(file_io.upload_staged, local, directory)
            trace.enter_context(jax.profiler.trace(local))

        yield update_trace
