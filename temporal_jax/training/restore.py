"""Restores a run's newest checkpoint, if the config, data and code are unchanged."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from data_pipelines.errors import ArgumentError
from temporal_jax.config.user_code import find_changed_code
from temporal_jax.runtime import distributed
from temporal_jax.storage.checkpoints import CheckpointMetadata
from temporal_jax.storage.read_errors import CorruptCheckpointError
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.training.state import TrainState, deserialize_state, serialize_state

# The keys that may change when a sweep resumes. A fingerprint identifies the data's content.
SWEEP_MUTABLE_KEYS = frozenset(
    {
        "data.path",
        "data.splits",
        "data.max_unreadable",
        "data.cache_gb",
        "data.workers",
        "train.steps",
        "train.log_every",
        "train.checkpoint_every",
        "train.profile_steps",
        "train.allow_code_change",
    }
)
# Those for a run. The additional ones would make a sweep's finished trials incomparable.
RUN_MUTABLE_KEYS = SWEEP_MUTABLE_KEYS | {
    "encoder.remat",
    "optimizer.learning_rate",
    "optimizer.max_gradient_norm",
    "train.validate_every",
    "train.patience",
    "train.collapse_ratio",
}
_log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    state: TrainState
    metadata: CheckpointMetadata


def restore_latest_checkpoint(
    directory: RunDirectory,
    shapes: TrainState,
    check_metadata: Callable[[CheckpointMetadata], None],
) -> Checkpoint | None:
    """Returns the newest checkpoint that every process can read, and marks newer ones corrupt."""
    local_steps = distributed.run_on_all_processes(directory.list_steps)
    steps = distributed.all_gather_objects(local_steps)[0]
    corrupt_steps: list[int] = []
    for step in reversed(steps):
        read_step = functools.partial(restore_checkpoint, directory, step, shapes, check_metadata)
        try:
            checkpoint = distributed.run_on_all_processes(read_step)
        except CorruptCheckpointError:
            if step == steps[0]:
                raise
            corrupt_steps.append(step)
            continue
        for corrupt_step in corrupt_steps if distributed.is_primary_process() else []:
            directory.checkpoints.mark_corrupt(corrupt_step)
            _log.warning("Checkpoint %d is corrupt, and was renamed. Using %d.", corrupt_step, step)
        return checkpoint
    return None


def restore_checkpoint(
    directory: RunDirectory,
    step: int,
    shapes: TrainState,
    check_metadata: Callable[[CheckpointMetadata], object] = id,
) -> Checkpoint:
    metadata = directory.checkpoints.read_metadata(step)
    check_metadata(metadata)
    arrays = directory.checkpoints.restore_arrays(step, serialize_state(shapes), metadata.checksums)
    return Checkpoint(deserialize_state(arrays, shapes), metadata)


def check_no_differences(subject: str, differences: Sequence[str | None]) -> None:
    """Raises unless all `differences` are None. `subject` names the run or the sweep."""
    if described := list(filter(None, differences)):
        raise ArgumentError(
            "workdir",
            f"{subject} was started with another config: {', '.join(described)}. Restore those"
            " values to resume, or use a new workdir.",
        )


def check_same_code(subject: str, earlier: Mapping[str, str], current: Mapping[str, str]) -> None:
    if name := find_changed_code(earlier, current):
        raise ArgumentError(
            "train.allow_code_change",
            f"{subject} was started with other code in {name!r}. Restore the code, use a new"
            " workdir, or set train.allow_code_change=true to continue with the new code.",
        )
