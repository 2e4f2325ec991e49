"""The training loop."""

import dataclasses
import sys
import threading
from collections.abc import Callable

import numpy as np
from tqdm.auto import tqdm

from temporal_jax.runtime import compilation, distributed
from temporal_jax.storage.checkpoints import CheckpointMetadata
from temporal_jax.tasks import Task
from temporal_jax.training.collapse import CollapseDetector
from temporal_jax.training.early_stopping import EarlyStopping
from temporal_jax.training.metrics_buffer import MetricsBuffer
from temporal_jax.training.prefetch import BatchPrefetcher
from temporal_jax.training.replication import ReplicatedStep
from temporal_jax.training.run_writer import RunWriter
from temporal_jax.training.state import TrainState

# The metrics in the progress bar, with their labels.
_PROGRESS_LABELS = {
    "loss": "loss",
    "pretext_accuracy": "pretext",
    "pretext_accuracy_easy": "pretext",
    "train_top1": "train",
    "live_invariant": "live",
    "knn_top1": "k-NN",
    "validation_top1": "top-1",
}


@dataclasses.dataclass(kw_only=True)
class TrainingLoop:
    """Trains, validates, logs and saves. It saves no state that is non-finite or collapsed.

    Attributes:
        writer: None except in the primary process.
        metadata: That of the checkpoint from which the run continues, or of step 0.
        stop_request: Makes all processes save and stop at the same step.
        before_step: Called with the number of step calls so far, and their state.
    """

    task: Task
    step: ReplicatedStep
    batches: BatchPrefetcher
    writer: RunWriter | None
    metadata: CheckpointMetadata
    stop_request: threading.Event
    before_step: Callable[[int, TrainState], object]
    quiet: bool

    def __post_init__(self) -> None:
        self.collapse_detector = CollapseDetector.from_dict(self.metadata.collapse_state)
        self.early_stopping = EarlyStopping.from_dict(self.metadata.early_stopping_state)
        self._progress: dict[str, str] = {}

    def run_steps(self, state: TrainState) -> bool:
        """Trains from a replicated `state`. Returns whether `stop_request` ended it.

        Raises:
            TrainingError: The run diverged or collapsed.
        """
        train, steps_per_call = self.task.config.train, self.step.steps_per_call
        start_step, outputs = int(self.step.copy_to_host(state.step)), None
        buffer = MetricsBuffer(self.step, self.batches, start_step, train.batch_size)
        steps = range(start_step + steps_per_call, train.steps + 1, steps_per_call)
        with self._create_progress_bar(start_step) as bar:
            for call_index, step in enumerate(steps):
                self.before_step(call_index, state)
                batch = self.batches.get_next_batch(outputs)
                state, outputs = self.step.run_steps(state, batch, self.stop_request.is_set())
                buffer.append_scalars(outputs.scalars)
                if not call_index:
                    bar.unpause()  # Excludes the compilation time from the estimated time left.
                    compilation.release_memory()
                bar.update(steps_per_call)

                is_last = step == train.steps
                is_local_stop = self.stop_request.is_set() and not distributed.is_multiprocess()
                is_preempted = not is_last and (buffer.should_stop or is_local_stop)
                validates = train.validate_every and (is_last or step % train.validate_every == 0)
                saves = is_last or is_preempted or step % train.checkpoint_every == 0
                # Each checkpoint is logged too, so that a resumed run logs the same means.
                logs = saves or validates or step % train.log_every == 0
                if not logs and step > steps_per_call:
                    continue
                buffer.read_pending()
                embeddings = np.asarray(self.step.copy_to_host(outputs.embeddings))
                metrics = self.collapse_detector.check_embeddings(
                    step, embeddings, train.collapse_ratio, is_last
                )
                if not logs:
                    continue
                metrics = buffer.pop_means() | metrics
                if validates and not is_preempted:
                    metrics |= self.task.validate(self.step.copy_to_host(state.weights))
                    self.early_stopping.record_metrics(metrics)
                    buffer.reset_timer()
                self._show_metrics(bar, metrics)
                is_healthy = self.collapse_detector.collapse_start_step is None
                stops_early = is_healthy and self.early_stopping.should_stop(train.patience)
                if self.writer:
                    self.writer.write_metrics(step, metrics)
                    if is_healthy and (saves or stops_early):
                        host_state = self.step.copy_to_host(state)
                        self.writer.save_checkpoint(host_state, self._create_metadata(step))
                        del host_state
                    # After saving, so that a callback that raises loses no checkpoint.
                    self.writer.run_callbacks(step, metrics)
                if stops_early or is_preempted:
                    return not stops_early
        return False

    def _create_metadata(self, step: int) -> CheckpointMetadata:
        return self.metadata._replace(
            data_position=step * self.task.config.train.batch_size,
            collapse_state=self.collapse_detector.to_dict(),
            early_stopping_state=self.early_stopping.to_dict(),
        )

    def _create_progress_bar(self, start_step: int) -> tqdm:
        return tqdm(
            desc="Training",
            total=self.task.config.train.steps,
            initial=start_step,
            unit="step",
            smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else 10,  # Frequent redraws flood a log file.
            dynamic_ncols=True,
            disable=self.quiet,
        )

    def _show_metrics(self, bar: tqdm, metrics: dict[str, float]) -> None:
        labels = _PROGRESS_LABELS.items()
        self._progress |= {label: f"{metrics[key]:.3g}" for key, label in labels if key in metrics}
        self._progress["videos/s"] = f"{metrics['videos_per_second']:.1f}"
        bar.set_postfix(self._progress, refresh=False)
