"""Starts or resumes a run: checks its inputs, restores its state and runs the training loop."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Iterator, Sequence

import jax
from tqdm.contrib.logging import logging_redirect_tqdm

from data_pipelines import lock
from data_pipelines.errors import ArgumentError, FileAccessError, UserError
from data_pipelines.identity.history import History
from temporal_jax.config import migration
from temporal_jax.config.serialization import list_differences
from temporal_jax.config.user_code import digest_user_code
from temporal_jax.methods.base import Batch
from temporal_jax.runtime import compilation, distributed
from temporal_jax.storage.checkpoints import CheckpointMetadata
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.storage.training_videos import TrainingVideos
from temporal_jax.tasks import Task
from temporal_jax.training import limits, preemption, profiling, restore
from temporal_jax.training.collapse import CollapseDetector, TrainingError
from temporal_jax.training.early_stopping import EarlyStopping
from temporal_jax.training.loop import TrainingLoop
from temporal_jax.training.prefetch import BatchPrefetcher
from temporal_jax.training.replication import ReplicatedStep
from temporal_jax.training.run_writer import Callback, RunWriter
from temporal_jax.training.state import TrainState
from temporal_jax.training.train_step import TrainStep
from temporal_jax.training.unreadable_videos import UnreadableVideoLog

_log = logging.getLogger(__name__)


def create_task_step(task: Task) -> TrainStep:
    config, train = task.config, task.config.train
    optimizer = config.optimizer.scale_to_batch_size(train.batch_size)
    shape = task.training_clip.shape
    return TrainStep(task.method, optimizer, shape, train.steps, config.seed, train.accumulate)


def create_checked_step(task: Task) -> tuple[TrainStep, TrainState, Batch]:
    """Returns the step with one device's abstract state and batch, if the devices can run it."""
    if minimal_task := task.create_minimal_task():  # Opening the data can take minutes.
        create_checked_step(minimal_task)
    config, device_count = task.config, jax.device_count()
    limits.check_batch_size(config.train, device_count)
    step = create_task_step(task)
    state = jax.eval_shape(step.init_state)
    batch = step.get_batch_shapes(config.train.batch_size // device_count, task.channel_count)
    limits.check_memory(config, state, batch)
    return step, state, batch


class Trainer:
    """Trains a task in a run directory, from its newest checkpoint if it has one.

    Args:
        task: The config and its data.
        directory: Only the primary process writes there.
        callbacks: The primary process calls each with the step and the metrics of each log.
        quiet: Shows no progress.
    """

    def __init__(
        self,
        task: Task,
        directory: RunDirectory,
        callbacks: Sequence[Callback] = (),
        quiet: bool = False,
    ) -> None:
        self._task, self._config, self._directory = task, task.config, directory
        self._callbacks, self._quiet = callbacks, quiet or not distributed.is_primary_process()
        self._log_status = _log.debug if self._quiet else _log.info
        self._train_step, self._state_shapes, self._batch_shapes = distributed.run_on_all_processes(
            lambda: create_checked_step(task)
        )
        self._fingerprint = distributed.run_on_all_processes(task.compute_fingerprint)
        if len(set(distributed.all_gather_objects(self._fingerprint.digest))) > 1:
            raise ArgumentError("data", "The hosts see different videos. Give all the same data.")
        self._user_code = digest_user_code(task.config)

    def train(self) -> None:
        """Trains until `train.steps`, or until early stopping.

        Raises:
            TrainingError: The run diverged or collapsed.
            Preempted: The run received SIGTERM, and has saved a checkpoint.
        """
        directory = self._directory
        distributed.run_on_primary_process(directory.check_writable)
        with contextlib.ExitStack() as stack, self._translate_errors():

            def create_writer() -> RunWriter:
                check_lock = stack.enter_context(lock.acquire_lock(directory.path))
                return RunWriter(directory, check_lock, self._callbacks)

            self._train_locked(distributed.run_on_primary_process(create_writer))

    def _train_locked(self, writer: RunWriter | None) -> None:
        config, directory = self._config, self._directory
        checkpoint = restore.restore_latest_checkpoint(
            directory, self._state_shapes, self._check_same_run
        )
        start_step = int(checkpoint.state.step) if checkpoint else 0
        metadata = self._create_metadata(checkpoint.metadata if checkpoint else None)
        if self._is_finished(start_step, metadata):
            return
        distributed.run_on_primary_process(lambda: self._write_run_files(metadata, start_step))
        distributed.run_on_all_processes(directory.check_shared)
        self._log_status(
            "%s %s on %s, on %d %s device(s). The first step compiles.",
            f"Resuming from step {start_step}: training" if checkpoint else "Training",
            *(config.encoder.name, self._task.describe_data()),
            *(jax.device_count(), jax.default_backend()),
        )
        step = ReplicatedStep(
            self._train_step, jax.local_devices(), self._select_steps_per_call(start_step)
        )
        with self._open_loop(step, start_step, metadata, writer) as loop:
            temporary_bytes = step.compile_step(self._state_shapes, self._batch_shapes)
            limits.check_memory(config, self._state_shapes, self._batch_shapes, temporary_bytes)
            flat_state = jax.tree.flatten(checkpoint.state if checkpoint else self._init_state())
            del checkpoint  # So that each array is freed once it is on the devices.
            state = step.replicate_leaves(*flat_state)
            compilation.release_memory()
            is_preempted = loop.run_steps(state)
        distributed.wait_for_all_processes()  # None may exit before the last save is complete.
        if is_preempted:
            self._log_status("Stopped by SIGTERM. %s", self._describe_checkpoint())
            raise preemption.Preempted
        if loop.early_stopping.should_stop(config.train.patience):
            self._log_status(
                "Stopped: %d validations brought no improvement.", config.train.patience
            )

    @contextlib.contextmanager
    def _open_loop(
        self,
        step: ReplicatedStep,
        start_step: int,
        metadata: CheckpointMetadata,
        writer: RunWriter | None,
    ) -> Iterator[TrainingLoop]:
        config, directory = self._config, self._directory
        profiled_calls = -(-config.train.profile_steps // step.steps_per_call) if writer else 0
        with (
            logging_redirect_tqdm(),
            preemption.catch_sigterm() as stop_request,
            distributed.start_watchdog() as reset_watchdog,
            UnreadableVideoLog(
                directory.unreadable_file, self._fingerprint.video_count, config.data.max_unreadable
            ) as unreadable,
            BatchPrefetcher(self._task, step, start_step, unreadable.record_error) as batches,
            writer.open_files(start_step) if writer else contextlib.nullcontext(),
            profiling.trace_steps(directory.profile_directory, profiled_calls) as update_trace,
        ):
            yield TrainingLoop(
                task=self._task,
                step=step,
                batches=batches,
                writer=writer,
                metadata=metadata,
                stop_request=stop_request,
                before_step=lambda index, state: (reset_watchdog(), update_trace(index, state)),
                quiet=self._quiet,
            )

    def _init_state(self) -> TrainState:
        arguments = self._train_step, self._task.initial_variables
        state = compilation.run_unoptimized(TrainStep.init_state, *arguments)
        params = state.weights.params | self._task.fit_initial_params()
        return state._replace(weights=state.weights._replace(params=params))

    def _select_steps_per_call(self, start_step: int) -> int:
        """Returns the most steps per call for which every log and checkpoint ends a call."""
        train = self._config.train
        periods = train.steps, train.log_every, train.checkpoint_every, train.validate_every
        period = math.gcd(start_step, *periods)
        return max(n for n in range(1, self._task.max_steps_per_call + 1) if period % n == 0)

    def _is_finished(self, step: int, metadata: CheckpointMetadata) -> bool:
        train = self._config.train
        if step >= train.steps:
            self._log_status("The run is at step %d already. Raise train.steps to continue.", step)
            return True
        if EarlyStopping.from_dict(metadata.early_stopping_state).should_stop(train.patience):
            self._log_status(
                "The run stopped early at step %d. Set train.patience=0 to continue.", step
            )
            return True
        return False

    def _create_metadata(self, restored: CheckpointMetadata | None) -> CheckpointMetadata:
        # With absolute paths, later commands find the data from any working directory.
        config = dataclasses.replace(self._config, data=self._config.data.make_paths_absolute())
        return CheckpointMetadata(
            migration.write_stored_config(config, self._task.metadata),
            self._fingerprint.video_count,
            self._fingerprint.digest,
            restored.data_position if restored else 0,
            self._user_code,
            restored.collapse_state if restored else CollapseDetector().to_dict(),
            restored.early_stopping_state if restored else EarlyStopping().to_dict(),
        )

    @functools.cached_property
    def _stored_videos(self) -> TrainingVideos | None:
        return self._directory.read_training_videos()

    def _check_same_run(self, metadata: CheckpointMetadata) -> None:
        subject, stored = f"The run {self._directory.name!r}", self._stored_videos
        earlier_config = migration.read_stored_config(metadata.config)
        differences = [
            *list_differences(earlier_config, self._config, restore.RUN_MUTABLE_KEYS),
            self._task.metadata.describe_change(migration.read_task_metadata(metadata.config)),
            self._fingerprint.describe_change(
                metadata.data_fingerprint, stored.digests if stored else ()
            ),
        ]
        restore.check_no_differences(subject, differences)
        if not self._config.train.allow_code_change:
            restore.check_same_code(subject, metadata.user_code, self._user_code)

    def _write_run_files(self, metadata: CheckpointMetadata, start_step: int) -> None:
        stored, digests = self._stored_videos if start_step else None, self._fingerprint.digests
        history = self._task.create_history(includes_leaks=bool(start_step) and not stored)
        history = history.merge(stored.history if stored else History())
        if stored:
            digests = [new or old for new, old in zip(digests, stored.digests, strict=True)]
        self._directory.write_metadata(metadata.config)
        self._directory.write_training_videos(TrainingVideos(history, digests))
        if not start_step:
            self._directory.write_initial_variables(self._task.initial_variables)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (TrainingError, FileAccessError) as error:
            raise type(error)(f"{error} {self._describe_checkpoint()}") from error.__cause__
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            remedy = limits.describe_memory_remedy(self._config)
            raise UserError(f"The run does not fit in the device's memory. {remedy}") from error

    def _describe_checkpoint(self) -> str:
        with contextlib.suppress(OSError):
            step = self._directory.find_latest_step()
            return (
                f"The run resumes from its checkpoint at step {step}."
                if step
                else "Nothing was saved."
            )
        return ""
