"""The interface through which the trainer, the model and sweeps use a config's data."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from data_pipelines.identity.history import History
from data_pipelines.loader import Examples, ShardSpec
from data_pipelines.sampling import ClipConfig, StoreResolution
from data_pipelines.videos import VideoDataset
from temporal_jax.config.migration import TaskMetadata
from temporal_jax.config.schema import Config
from temporal_jax.encoders import Variables, VideoEncoder
from temporal_jax.evaluation.baselines import Baseline
from temporal_jax.evaluation.results import EvaluationResult, Measurement, SceneMeasurement
from temporal_jax.methods.base import Method, Weights
from temporal_jax.methods.registry import create_method
from temporal_jax.storage.model_state import ModelState
from temporal_jax.tasks.errors import PrepareRequest


class DataFingerprint(NamedTuple):
    """Identifies data, wherever it is.

    Attributes:
        digest: Changes with the names or sizes of the videos.
        video_count: The number of training videos, or of generated sequences.
        paths, digests: Those of each video. The digest of an unreadable video is empty.
    """

    digest: str
    video_count: int = 0
    paths: Sequence[str] = ()
    digests: Sequence[str] = ()

    def describe_change(self, earlier_digest: str, earlier_digests: Sequence[str]) -> str | None:
        """Returns how the data differs from earlier data, ignoring unreadable videos."""
        if earlier_digest != self.digest:
            return "data.path (its videos have other names or content)"
        videos = zip(self.paths, earlier_digests, self.digests, strict=False)
        path = next((path for path, old, new in videos if old and new and old != new), None)
        return None if path is None else f"data.path ({path!r} has other content)"


class Task(abc.ABC):
    """A config with its data, which is opened once, on first use.

    Attributes:
        initial_variables: The pretrained encoder to start from, if any.
        channel_count: That of the frames in a batch.
        max_steps_per_call: The most batches that are worth preparing for one compiled call.
        uses_train_step: False if `fit_networks` replaces the training loop.
    """

    initial_variables: Variables | None = None
    channel_count = 3
    max_steps_per_call = 1
    uses_train_step = True

    def __init__(self, config: Config) -> None:
        self.config = config

    @functools.cached_property
    def method(self) -> Method:
        config = self.config
        sections = dict(config.methods)
        if "cep" in sections:
            sections["cep"] = sections["cep"].scale_to_steps(config.train.steps)
        method = create_method(sections, **self._get_method_fields())
        method.check_clip_shape(config.clip.shape)
        return method

    @property
    def training_clip(self) -> ClipConfig:
        clip = self.config.clip
        return dataclasses.replace(clip, size=self.method.get_training_size(clip.size))

    @property
    def training_resolution(self) -> StoreResolution:
        """What a store must keep of each video, for training."""
        span = max(sampler.span for sampler in self.method.views)
        return StoreResolution.from_clip(self.config.clip, span)

    @property
    def metadata(self) -> TaskMetadata:
        return TaskMetadata()

    @property
    def dataset(self) -> VideoDataset | None:
        """The videos, or None if the data is generated."""
        return None

    @property
    def video_path(self) -> str:
        """The path of the videos, or an empty string if they have none."""
        return ""

    # Training.

    @abc.abstractmethod
    def compute_fingerprint(self) -> DataFingerprint:
        """Opens and checks the training data, and identifies it."""

    @abc.abstractmethod
    def describe_data(self) -> str:
        """Returns the size of the training data in a few words."""

    @abc.abstractmethod
    def create_iterator[T](
        self, batch_size: int, position: int, shard: ShardSpec, transform: Callable[[Examples], T]
    ) -> Generator[T, None, None]:
        """Streams this process's batches after `position` examples. `transform` runs ahead."""

    @abc.abstractmethod
    def validate(self, weights: Weights) -> Mapping[str, float]:
        """Returns the validation metrics to log. It never reads test data."""

    def create_minimal_task(self) -> "Task | None":
        """If the data sizes a network, returns a task with the minimum size that reads no data."""
        return None

    def fit_networks(self) -> dict[str, Variables]:
        """Returns the fitted variables of each network, unless `uses_train_step`."""
        raise NotImplementedError

    def fit_initial_params(self) -> dict[str, Any]:
        """Returns the parameters that replace random ones in a new run, by network name."""
        return {}

    def create_history(self, includes_leaks: bool = False) -> History:
        """Returns the training videos. Runs of formats 1 and 2 also trained on inexact leaks."""
        return History()

    def get_prepare_request(self) -> PrepareRequest | None:
        """Returns the arguments of a store that would load faster, if there is one."""
        return None

    def get_loading_remedy(self) -> str | None:
        """Returns what to do if training waits for data, if anything helps."""
        return None

    def measure_loading_rate(self) -> float | None:
        """Returns the examples that one core decodes in a second, if there are videos to time."""
        return None

    # Stored models.

    def create_unknown_history(self) -> History:
        """Returns the history of a run or export that stored no fingerprints."""
        return History()

    def recover_history(self, data_digest: str) -> History:
        """Fingerprints the data of a format 1 or 2 run, if it still has `data_digest`."""
        return self.create_unknown_history()

    @abc.abstractmethod
    def evaluate(self, model: ModelState, baselines: Sequence[Baseline] = ()) -> EvaluationResult:
        """Scores a model on this task's data, and each baseline on the same part of it."""

    @abc.abstractmethod
    def sample_sequences(self, count: int, frame_count: int) -> tuple[str, np.ndarray]:
        """Returns a description, and uint8 `[count, frame_count, height, width, channels]`."""

    # Sweeps.

    @abc.abstractmethod
    def compute_sweep_fingerprint(self) -> DataFingerprint | None:
        """Checks and identifies all data that `measure_trial` reads. None if no file is read."""

    @abc.abstractmethod
    def measure_trial(self, model: ModelState) -> Sequence[Measurement]:
        """Scores a sweep trial, on validation data and separately on test data."""

    def get_result_columns(self) -> dict[str, Any]:
        """Returns the columns that describe a trial in `results.csv`, besides the grid's."""
        section, encoder = self.config.methods.get("mixed"), self.config.encoder
        if section is None:
            return {}
        return {
            "objective": section.objective,
            "invariant_share": section.invariant_units / encoder.units,  # type: ignore[union-attr]
            "encoder": encoder.name,
        }

    def get_baseline_name(self) -> str | None:
        """Returns a name that trials with the same `measure_baseline` share, if there is one."""
        return None

    def measure_baseline(self) -> Sequence[SceneMeasurement]:
        return ()

    def _get_method_fields(self) -> dict[str, Any]:
        encoder = self.config.encoder
        if isinstance(encoder, VideoEncoder):  # Objectives compare crops at different positions.
            encoder = dataclasses.replace(encoder, pooling="mean")
        return {"encoder": encoder, "augment": self.config.augment}
