"""What the primary process writes while a run trains."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from temporal_jax.storage.checkpoint_writer import CheckpointWriter
from temporal_jax.storage.checkpoints import CheckpointMetadata
from temporal_jax.storage.metrics_writer import MetricsWriter
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.training.collapse import check_finite_state
from temporal_jax.training.state import TrainState, serialize_state

Callback = Callable[[int, dict[str, float]], object]


class RunWriter:
    """Writes metrics and checkpoints, and calls the user's callbacks."""

    def __init__(
        self, directory: RunDirectory, check_lock: Callable[[], None], callbacks: Sequence[Callback]
    ) -> None:
        self._directory, self._check_lock, self._callbacks = directory, check_lock, callbacks

    @contextlib.contextmanager
    def open_files(self, start_step: int) -> Iterator[None]:
        """Exiting waits for the last checkpoint."""
        run = self._directory
        with (
            MetricsWriter(run.metrics_file, run.tensorboard_directory, start_step) as self._metrics,
            CheckpointWriter(run.checkpoints) as self._checkpoints,
        ):
            yield

    def write_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        self._checkpoints.check_for_errors()
        self._metrics.write_metrics(step, metrics)

    def run_callbacks(self, step: int, metrics: Mapping[str, float]) -> None:
        for callback in self._callbacks:
            callback(step, dict(metrics))

    def save_checkpoint(self, state: TrainState, metadata: CheckpointMetadata) -> None:
        """Starts saving a state that is on the host."""
        check_finite_state(state)
        self._check_lock()
        self._directory.delete_test_result()  # It describes an earlier step.
        self._metrics.upload_logs()  # A resumed run does not log these steps again.
        self._checkpoints.save(int(state.step), serialize_state(state), metadata)
