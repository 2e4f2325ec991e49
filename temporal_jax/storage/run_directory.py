"""The files of a run, on a disk or in a bucket."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from flax import traverse_util

from data_pipelines import file_io, metadata
from data_pipelines.errors import ArgumentError, FileAccessError, UserError
from temporal_jax.config.migration import read_stored_config
from temporal_jax.config.schema import Config
from temporal_jax.encoders import Variables
from temporal_jax.storage.checkpoints import Checkpoints
from temporal_jax.storage.csv_writer import format_csv
from temporal_jax.storage.training_videos import TrainingVideos

FORMAT_VERSION = 5


class RunDirectory:
    """The paths of one run's files, and the serializers of the small ones."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        # Orbax needs an absolute path, and reports that only from its background thread.
        self.path = file_io.resolve_path(file_io.get_absolute_path(path))
        self.metadata_file = self.path / "run.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.tensorboard_directory = self.path / "tensorboard"
        self.profile_directory = self.path / "profile"
        self.unreadable_file = self.path / "unreadable.jsonl"
        self.test_result_file = self.path / "test.json"
        self.confusion_file = self.path / "confusion.csv"
        self.training_videos_file = self.path / "training_videos.safetensors"
        self.initial_weights_file = self.path / "initial_weights.safetensors"
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def read_config(self) -> Config:
        """Returns the config of the latest launch."""
        return read_stored_config(self._read_metadata()["config"])

    def find_resumable_config(self) -> Config | None:
        """`read_config`, or None if there is no checkpoint."""
        return self.read_config() if self.list_steps() else None

    def write_metadata(self, stored_config: Mapping[str, Any]) -> None:
        """Marks the directory as a run, and writes its config in a readable form."""
        stored = {"format_version": FORMAT_VERSION, "config": stored_config}
        file_io.write_text_atomically(self.metadata_file, json.dumps(stored, indent=2) + "\n")

    def list_steps(self) -> list[int]:
        """Returns the steps of the complete checkpoints in order, after checking the format."""
        try:
            self._read_metadata()
        except FileAccessError as error:  # `exists` would report an I/O error as a new run.
            if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                return []
            raise
        return self.checkpoints.list_steps()

    def find_latest_step(self) -> int | None:
        return max(self.list_steps(), default=None)

    def read_training_videos(self) -> TrainingVideos | None:
        """Returns None for a run of format 1 or 2, which has no such file."""
        with file_io.translate_os_errors("read", self.training_videos_file):
            try:
                arrays = safetensors.numpy.load(self.training_videos_file.read_bytes())
                return TrainingVideos.from_arrays(arrays)
            except FileNotFoundError:
                return None
            except (safetensors.SafetensorError, KeyError, ValueError) as error:
                raise UserError(
                    f"{str(self.training_videos_file)!r} is corrupt. Restore it, or delete it to"
                    " continue without the record of the training videos."
                ) from error

    def write_training_videos(self, videos: TrainingVideos) -> None:
        content = safetensors.numpy.save(videos.to_arrays())
        file_io.write_bytes_atomically(self.training_videos_file, content)

    def read_initial_variables(self) -> Variables | None:
        """Returns the pretrained variables that the run started from, if it stored any."""
        with file_io.translate_os_errors("read", self.initial_weights_file):
            try:
                arrays = safetensors.numpy.load(self.initial_weights_file.read_bytes())
            except FileNotFoundError:
                return None
            except safetensors.SafetensorError as error:
                raise UserError(
                    f"{str(self.initial_weights_file)!r} is corrupt. Restore it, or delete it to"
                    " compare the run with a random initialization."
                ) from error
        return {"params": {}, "batch_stats": {}} | traverse_util.unflatten_dict(arrays, sep="/")

    def write_initial_variables(self, variables: Variables | None) -> None:
        """With None, deletes those of an earlier launch that saved no checkpoint."""
        if variables is None:
            with file_io.translate_os_errors("delete", self.initial_weights_file):
                self.initial_weights_file.unlink(missing_ok=True)
            return
        flat = traverse_util.flatten_dict(dict(variables), sep="/")
        arrays = {name: np.asarray(array, order="C") for name, array in flat.items()}
        file_io.write_bytes_atomically(self.initial_weights_file, safetensors.numpy.save(arrays))

    def read_test_result(self) -> dict[str, Any] | None:
        file = self.test_result_file
        with file_io.translate_os_errors("read", file):
            return json.loads(file.read_text()) if file.exists() else None

    def write_test_result(self, result: Mapping[str, Any]) -> None:
        """Writes `ClassifierResult.to_dict()`, and its confusion matrix as a table."""
        classes, counts = result["classes"], result["confusion"]
        rows = [[name, *row] for name, row in zip(classes, counts, strict=True)]
        table = format_csv([["true \\ predicted", *classes], *rows])
        file_io.write_text_atomically(self.confusion_file, table)
        file_io.write_text_atomically(self.test_result_file, json.dumps(result) + "\n")

    def delete_test_result(self) -> None:
        for file in (self.test_result_file, self.confusion_file):
            with file_io.translate_os_errors("delete", file):
                file.unlink(missing_ok=True)

    def check_shared(self) -> None:
        """Raises unless this process sees the metadata that the primary process has written."""
        if not (self.path.exists() and self.metadata_file in self.path.iterdir()):
            raise ArgumentError(
                "workdir",
                f"Not every host sees {self.name!r}. Set workdir to a shared directory, or gs://.",
            )

    def check_writable(self) -> None:
        """Raises if starting a run here would replace files of another program."""
        reserved_paths = (
            self.metrics_file,
            self.tensorboard_directory,
            self.unreadable_file,
            self.test_result_file,
            self.confusion_file,
            self.training_videos_file,
            self.initial_weights_file,
            self.checkpoints.directory,
        )
        metadata.check_output_directory(self.metadata_file, "run", reserved_paths, "workdir")

    def _read_metadata(self) -> dict[str, Any]:
        return metadata.read_metadata(self.metadata_file, "run", FORMAT_VERSION)
