"""Reads a run's Orbax checkpoints, which hold a nested dict of arrays and JSON metadata."""

import contextlib
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util

from data_pipelines import file_io
from temporal_jax.storage.array_validation import validate_arrays
from temporal_jax.storage.read_errors import read_with_retries

STATE_ITEM, METADATA_ITEM = "state", "record"
# A bucket cannot rename a directory, so there a checkpoint is complete once it has this file.
COMMIT_FILE = "commit_success.txt"
_CORRUPT_SUFFIX = ".damaged"


class CheckpointMetadata(NamedTuple):
    """The JSON that is saved with the arrays.

    Attributes:
        config: The result of `write_stored_config`.
        video_count, data_fingerprint: Identify the training data.
        data_position: The number of examples consumed.
        user_code: The result of `digest_user_code`.
        collapse_state, early_stopping_state: Those of the two monitors.
        checksums: The CRC-32 of each array.
    """

    config: Mapping[str, Any]
    video_count: int
    data_fingerprint: str
    data_position: int
    user_code: Mapping[str, str]
    collapse_state: Mapping[str, Any]
    early_stopping_state: Mapping[str, Any]
    checksums: Mapping[str, int] = {}

    def to_dict(self) -> dict[str, Any]:
        return {
            "config": self.config,
            "data": {
                "videos": self.video_count,
                "fingerprint": self.data_fingerprint,
                "position": self.data_position,
            },
            "user_code": self.user_code,
            "health": self.collapse_state,
            "stopping": self.early_stopping_state,
            "checksums": self.checksums,
        }

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "CheckpointMetadata":
        data = stored["data"]
        return CheckpointMetadata(
            config=stored["config"],
            video_count=data["videos"],
            data_fingerprint=data["fingerprint"],
            data_position=data["position"],
            user_code=stored.get("user_code", {}),
            collapse_state=stored["health"],
            early_stopping_state=stored["stopping"],
            checksums=stored.get("checksums", {}),
        )


class Checkpoints:
    """A directory with a subdirectory for each saved step."""

    def __init__(self, directory: epath.Path) -> None:
        self.directory = directory

    def list_steps(self) -> list[int]:
        """Returns the steps of the complete checkpoints, in order."""
        return sorted(int(entry.name) for entry in self._list_entries() if _is_complete(entry))

    def read_metadata(self, step: int) -> CheckpointMetadata:
        checkpoint = self.directory / str(step)
        file = checkpoint / METADATA_ITEM / "metadata"
        return read_with_retries(
            lambda: CheckpointMetadata.from_dict(json.loads(file.read_bytes())), checkpoint
        )

    def restore_arrays(
        self, step: int, shapes: Mapping[str, Any], checksums: Mapping[str, int]
    ) -> dict[str, Any]:
        """Returns the NumPy arrays that the nested dict `shapes` names, and ignores any others."""
        checkpoint = self.directory / str(step)
        # Orbax rejects a request for an empty dict where the checkpoint has arrays.
        leaves = traverse_util.flatten_dict(shapes).items()
        requested = traverse_util.unflatten_dict({k: v for k, v in leaves if v is not None})
        arguments = ocp.args.PyTreeRestore(
            requested,
            restore_args=jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), requested),
            partial_restore=True,
        )

        def read_arrays() -> Any:
            with file_io.stage_locally(checkpoint) as local:
                file_io.download_staged(checkpoint / STATE_ITEM, local / STATE_ITEM)
                with contextlib.closing(create_array_handler()) as handler:
                    arrays = handler.restore(epath.Path(local / STATE_ITEM), args=arguments)
            # Orbax would silently skip a missing array, or return one of another shape.
            subject = f"The checkpoint {str(checkpoint)!r}"
            validate_arrays(arrays, requested, subject, "Restore it from a copy.")
            for name, checksum in compute_checksums(arrays).items():
                if checksums.get(name, checksum) != checksum:
                    raise ValueError(f"wrong checksum of {name}")
            return jax.tree.unflatten(jax.tree.structure(shapes), jax.tree.leaves(arrays))

        return read_with_retries(read_arrays, checkpoint)

    def restore_networks(
        self, step: int, shapes: Mapping[str, Mapping[str, Any]], checksums: Mapping[str, int]
    ) -> dict[str, dict[str, Any]]:
        """Returns the Flax variables of the networks in `shapes`, by name."""
        stored_shapes = {
            collection: {name: variables.get(collection, {}) for name, variables in shapes.items()}
            for collection in ("params", "batch_stats")
        }
        stored = self.restore_arrays(step, {"weights": stored_shapes}, checksums)["weights"]
        return {name: {key: stored[key][name] for key in stored_shapes} for name in shapes}

    def mark_corrupt(self, step: int) -> None:
        """Renames a checkpoint, so that it is retained but no longer listed."""
        source, target = (self.directory / f"{step}{suffix}" for suffix in ("", _CORRUPT_SUFFIX))
        with file_io.translate_os_errors("rename", source):
            if target.exists():
                target.rmtree()
            if not file_io.is_remote(source):
                source.rename(target)
                return
            with file_io.stage_locally(source) as local:
                file_io.download_staged(source, local / target.name)
                file_io.upload_staged(local / target.name, target)
            self.delete_remote_step(step)

    def delete_remote_step(self, step: int) -> None:
        (self.directory / str(step) / COMMIT_FILE).unlink()
        self.delete_incomplete_steps()

    def delete_incomplete_steps(self) -> None:
        """Deletes what a killed or failed save left."""
        for entry in self._list_entries():
            step, _, suffix = entry.name.partition(".")
            is_saved_here = suffix in ("", "old") or suffix.startswith("orbax")
            if step.isdecimal() and is_saved_here and not _is_complete(entry):
                with contextlib.suppress(OSError):
                    entry.rmtree()

    def _list_entries(self) -> list[epath.Path]:
        # `exists` would report an I/O error as a run without checkpoints.
        with file_io.translate_os_errors("list", self.directory):
            try:
                return list(self.directory.iterdir())
            except FileNotFoundError:
                return []


def create_array_handler() -> ocp.PyTreeCheckpointHandler:
    # The saved arrays are copies already.
    numpy_handler = ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)
    registry = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, numpy_handler), (jax.Array, ocp.type_handlers.ArrayHandler())
    )
    return ocp.PyTreeCheckpointHandler(
        multiprocessing_options=get_single_process_options(), type_handler_registry=registry
    )


def get_single_process_options() -> ocp.options.MultiprocessingOptions:
    """Every process has the whole state, so Orbax needs no barriers."""
    index = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=index, active_processes={index})


def compute_checksums(arrays: Mapping[str, Any]) -> dict[str, int]:
    leaves = traverse_util.flatten_dict(arrays, sep="/").items()
    return {name: zlib.crc32(np.ravel(leaf).view(np.uint8).data) for name, leaf in leaves}


def _is_complete(entry: epath.Path) -> bool:
    return entry.name.isdecimal() and (
        not file_io.is_remote(entry) or (entry / COMMIT_FILE).exists()
    )
