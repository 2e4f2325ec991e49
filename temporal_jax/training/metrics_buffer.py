"""Averages the scalars of the steps between two logs."""

import collections
import time

import jax
import numpy as np

from temporal_jax.training.collapse import check_finite_scalars
from temporal_jax.training.prefetch import BatchPrefetcher
from temporal_jax.training.replication import STOP_KEY, ReplicatedStep


class MetricsBuffer:
    """Reads each call's scalars one call late, so that the devices never wait for the host.

    Attributes:
        should_stop: Whether any process had requested a stop, as of the last call read.
    """

    def __init__(
        self, step: ReplicatedStep, batches: BatchPrefetcher, start_step: int, batch_size: int
    ) -> None:
        self.should_stop = False
        self._replicated_step, self._batches = step, batches
        self._step, self._batch_size = start_step, batch_size
        self._pending: collections.deque[dict[str, jax.Array]] = collections.deque()
        self._names: list[str] = []
        self._rows: list[np.ndarray] = []
        self.reset_timer()

    def append_scalars(self, scalars: dict[str, jax.Array]) -> None:
        self._pending.append(scalars)
        self.read_pending(max_pending=1)

    def read_pending(self, max_pending: int = 0) -> None:
        """Waits for all but `max_pending` calls, and checks that their scalars are finite."""
        while len(self._pending) > max_pending:
            scalars = self._replicated_step.copy_to_host(self._pending.popleft())
            self.should_stop = bool(scalars.pop(STOP_KEY))
            self._names = ["loss", *sorted(scalars.keys() - {"loss"})]
            rows = np.stack([scalars[name] for name in self._names], 1)
            index = int(np.isfinite(rows).all(1).argmin())
            row = dict(zip(self._names, rows[index], strict=True))
            check_finite_scalars(self._step + 1 + index, row)
            self._rows.append(rows)
            self._step += len(rows)

    def pop_means(self) -> dict[str, float]:
        """Returns the means and the throughput since the last call."""
        rows, self._rows = np.concatenate(self._rows), []
        seconds = time.perf_counter() - self._start_time
        wait_seconds = self._batches.wait_seconds - self._start_wait_seconds
        self.reset_timer()
        return dict(zip(self._names, rows.mean(0, np.float64).tolist(), strict=True)) | {
            "videos_per_second": len(rows) * self._batch_size / seconds,
            "data_wait_seconds": wait_seconds,
            "data_wait_share": wait_seconds / seconds,
        }

    def reset_timer(self) -> None:
        self._start_time, self._start_wait_seconds = time.perf_counter(), self._batches.wait_seconds
