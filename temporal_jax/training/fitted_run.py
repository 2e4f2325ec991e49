"""Stores a classifier that is fitted in one step, as a run."""

import dataclasses
from collections.abc import Mapping

from data_pipelines import lock
from data_pipelines.errors import ArgumentError
from temporal_jax.config import migration
from temporal_jax.encoders import Variables
from temporal_jax.methods.base import Weights
from temporal_jax.runtime import distributed
from temporal_jax.storage.checkpoint_writer import CheckpointWriter
from temporal_jax.storage.checkpoints import CheckpointMetadata
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.storage.training_videos import TrainingVideos
from temporal_jax.tasks import create_task
from temporal_jax.tasks.base import DataFingerprint, Task
from temporal_jax.training.collapse import CollapseDetector
from temporal_jax.training.early_stopping import EarlyStopping
from temporal_jax.training.state import serialize_weights


def fit_run(task: Task, directory: RunDirectory) -> None:
    """Fits the task. In the directory of an earlier fit, the result is the next checkpoint."""
    directory.check_writable()
    if (earlier := directory.find_resumable_config()) and create_task(earlier).uses_train_step:
        raise ArgumentError(
            "workdir", f"{directory.name!r} has a trained run. Set workdir to a new directory."
        )
    fingerprint = distributed.run_on_all_processes(task.compute_fingerprint)
    networks = task.fit_networks()
    distributed.run_on_primary_process(lambda: _write_run(task, directory, networks, fingerprint))


def _write_run(
    task: Task,
    directory: RunDirectory,
    networks: Mapping[str, Variables],
    fingerprint: DataFingerprint,
) -> None:
    with lock.acquire_lock(directory.path):
        step, config = (directory.find_latest_step() or 0) + 1, task.config
        config = dataclasses.replace(
            config,
            data=config.data.make_paths_absolute(),
            train=dataclasses.replace(config.train, steps=step),
        )
        stored_config = migration.write_stored_config(config, task.metadata)
        states = CollapseDetector().to_dict(), EarlyStopping().to_dict()
        metadata = CheckpointMetadata(
            stored_config, fingerprint.video_count, fingerprint.digest, 0, {}, *states
        )
        history, earlier = task.create_history(), directory.read_training_videos()
        directory.write_metadata(stored_config)
        directory.delete_test_result()
        if earlier:  # Until the save is complete, the newest checkpoint is the earlier fit.
            directory.write_training_videos(
                earlier._replace(history=history.merge(earlier.history))
            )
        else:
            directory.write_training_videos(TrainingVideos(history, fingerprint.digests))
        with CheckpointWriter(directory.checkpoints) as writer:
            writer.save(
                step, {"weights": serialize_weights(Weights.from_variables(networks))}, metadata
            )
        directory.write_training_videos(TrainingVideos(history, fingerprint.digests))
