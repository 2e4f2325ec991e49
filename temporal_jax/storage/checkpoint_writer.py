"""Saves checkpoints in the background with Orbax's `CheckpointManager`."""

import concurrent.futures
import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from data_pipelines import file_io
from data_pipelines.errors import FileAccessError
from temporal_jax.runtime.compilation import release_memory
from temporal_jax.storage import checkpoints
from temporal_jax.storage.checkpoints import CheckpointMetadata, Checkpoints
from temporal_jax.storage.read_errors import describe_storage_error

_RETAINED_COUNT = 2
# Orbax moves an old checkpoint here, so that a kill never leaves a partly deleted one listed.
_TRASH_DIRECTORY = ".trash"


class CheckpointWriter(contextlib.AbstractContextManager):
    """Writes one checkpoint at a time, and retains the newest two. Exiting waits for the last.

    One thread computes the checksums, saves and, for a bucket, uploads from a local directory.
    """

    def __init__(self, target: Checkpoints) -> None:
        self._target = target
        with self._translate_errors(), contextlib.ExitStack() as stack:
            target.delete_incomplete_steps()
            self._local = stack.enter_context(file_io.stage_locally(target.directory))
            self._empty_trash()
            self._manager = stack.enter_context(_create_manager(self._local))
            self._executor = stack.enter_context(concurrent.futures.ThreadPoolExecutor(1))
            self._stack = stack.pop_all()
        self._last_save = self._executor.submit(lambda: None)

    def save(self, step: int, arrays: Mapping[str, Any], metadata: CheckpointMetadata) -> None:
        """Starts saving a nested dict of NumPy arrays, which the caller must not modify."""
        self._last_save.result()
        self._last_save = self._executor.submit(self._write_step, step, arrays, metadata)

    def check_for_errors(self) -> None:
        """Raises if the last save has failed."""
        if self._last_save.done():
            self._last_save.result()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._stack.close()
        if error_type is None:  # An error that is already propagating is the one to report.
            self._last_save.result()

    def _write_step(
        self, step: int, arrays: Mapping[str, Any], metadata: CheckpointMetadata
    ) -> None:
        metadata = metadata._replace(checksums=checkpoints.compute_checksums(arrays))
        items = {
            checkpoints.STATE_ITEM: ocp.args.PyTreeSave(arrays),
            checkpoints.METADATA_ITEM: ocp.args.JsonSave(metadata.to_dict()),
        }
        with self._translate_errors():
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)
            if file_io.is_remote(self._target.directory):
                self._upload_step(step)
        self._empty_trash()
        release_memory()

    def _empty_trash(self) -> None:
        shutil.rmtree(self._local / _TRASH_DIRECTORY, ignore_errors=True)

    def _upload_step(self, step: int) -> None:
        local, remote = self._local / str(step), self._target.directory / str(step)
        commit_file = (local / checkpoints.COMMIT_FILE).rename(self._local / ".commit")
        file_io.upload_staged(local, remote)
        file_io.upload_staged(commit_file, remote / checkpoints.COMMIT_FILE)
        self._manager.delete(step)
        for old_step in self._target.list_steps()[:-_RETAINED_COUNT]:
            self._target.delete_remote_step(old_step)

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax reports a full disk with several types.
            with contextlib.suppress(OSError):
                self._target.delete_incomplete_steps()
            directory = str(self._target.directory)
            raise FileAccessError(
                f"Cannot write a checkpoint in {directory!r}: {describe_storage_error(error)}."
            ) from error


def _create_manager(directory: Path) -> ocp.CheckpointManager:
    directory.mkdir(exist_ok=True)
    multiprocessing = checkpoints.get_single_process_options()
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    registry.add(checkpoints.STATE_ITEM, ocp.args.PyTreeSave, checkpoints.create_array_handler())
    json_handler = ocp.JsonCheckpointHandler(multiprocessing_options=multiprocessing)
    registry.add(checkpoints.METADATA_ITEM, ocp.args.JsonSave, json_handler)
    options = ocp.CheckpointManagerOptions(
        preservation_policy=ocp.checkpoint_managers.LatestN(_RETAINED_COUNT),
        multiprocessing_options=multiprocessing,
        todelete_subdir=_TRASH_DIRECTORY,
        # In asynchronous mode, `check_for_errors` can consume the error of a failed save, after
        # which Orbax deletes an old checkpoint as if the save had succeeded.
        enable_async_checkpointing=False,
        create=False,
        save_root_metadata=False,
        lightweight_initialize=True,
    )
    return ocp.CheckpointManager(directory, options=options, handler_registry=registry)
