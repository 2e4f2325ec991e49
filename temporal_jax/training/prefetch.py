"""Supplies the devices with batches, and measures how long they wait for them."""

import contextlib
import logging
import time
from collections.abc import Callable

import jax

from data_pipelines.errors import VideoDecodeError
from data_pipelines.loader import Examples, ShardSpec
from temporal_jax.methods.base import Batch, PyTree
from temporal_jax.tasks import Task
from temporal_jax.training.replication import ReplicatedStep

# The run warns once it has waited for this fraction of a measurement interval.
_MAX_WAIT_FRACTION, _WAIT_INTERVAL_SECONDS = 0.25, 15
_log = logging.getLogger(__name__)


class BatchPrefetcher(contextlib.AbstractContextManager):
    """Has the loader's prefetch thread transfer batches to the devices.

    Attributes:
        wait_seconds: The total time for which the devices have been idle, waiting for a batch.
    """

    def __init__(
        self,
        task: Task,
        step: ReplicatedStep,
        start_step: int,
        on_unreadable: Callable[[VideoDecodeError], None],
    ) -> None:
        self.wait_seconds = 0.0
        self._task, self._step, self._on_unreadable = task, step, on_unreadable
        self._produced_count = self._consumed_count = 0
        self._interval_start, self._has_warned = (time.perf_counter(), 0.0), False
        train = task.config.train
        local_size = train.batch_size // jax.process_count()
        shard = ShardSpec(jax.process_index(), jax.process_count(), local_size // train.accumulate)
        self._batches = task.create_iterator(
            step.steps_per_call * local_size,
            start_step * train.batch_size,
            shard,
            self._transfer_batch,
        )

    def get_next_batch(self, running_outputs: PyTree) -> Batch:
        """Returns the next batch. `running_outputs` are those of the step in progress, if any."""
        if self._produced_count == self._consumed_count:
            jax.block_until_ready(running_outputs)  # The devices are idle only after that.
        start = time.perf_counter()
        batch, errors = next(self._batches)
        self.wait_seconds += time.perf_counter() - start
        self._consumed_count += 1
        for error in errors:
            self._on_unreadable(error)
        if running_outputs is None:
            self._interval_start = time.perf_counter(), self.wait_seconds
        else:
            self._warn_if_input_bound()
        return batch

    def __exit__(self, *error: object) -> None:
        self._batches.close()

    def _transfer_batch(self, examples: Examples) -> tuple[Batch, list[VideoDecodeError]]:
        batch = Batch(examples.clips, examples.video, examples.label, examples.extras)  # type: ignore[arg-type]
        batch = self._step.shard_batch(batch)
        self._produced_count += 1
        return batch, examples.unreadable

    def _warn_if_input_bound(self) -> None:
        start_time, start_wait = self._interval_start
        seconds = time.perf_counter() - start_time
        if self._has_warned or seconds < _WAIT_INTERVAL_SECONDS:
            return
        self._interval_start = time.perf_counter(), self.wait_seconds
        fraction = (self.wait_seconds - start_wait) / seconds
        if fraction > _MAX_WAIT_FRACTION and (remedy := self._task.get_loading_remedy()):
            self._has_warned, request = True, self._task.get_prepare_request()
            message = "Training waits for data %.0f%% of the time. %s"
            _log.warning(message, 100 * fraction, remedy, extra={"prepare_request": request})
