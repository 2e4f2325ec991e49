"""The typed form of a config. Code below this package never sees a ConfigDict."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Annotated, Any

from annotated_types import Ge, Interval

from data_pipelines import file_io, sources
from data_pipelines.duration_sampling import Sampling
from data_pipelines.errors import ArgumentError
from data_pipelines.sampling import ClipConfig
from data_pipelines.scenes import ScenesConfig
from data_pipelines.videos import VideoDataset
from temporal_jax.augmentation import AugmentationConfig
from temporal_jax.encoders import FrameEncoder, VideoEncoder
from temporal_jax.numeric_types import NonNegativeFloat, NonNegativeInt, UnitInterval
from temporal_jax.optimizer import OptimizerConfig

Seed = Annotated[int, Interval(ge=0, lt=2**31)]
_StepCount = Annotated[int, Interval(ge=1, lt=2**31)]
# The stored `data.path` of data that was passed as Python objects.
OBJECTS_PATH = "<Python objects>"


@dataclasses.dataclass(frozen=True)
class DataConfig:
    """The `data` section.

    Attributes:
        path: A video, a directory of videos, a list file, a store or a TFDS data set. `data` sets
            it.
        splits: A list file, or a directory of them, that assigns splits and labels.
        split: The index of UCF101's or HMDB51's official split, from 1.
        frame_rate: The frame rate of videos that have none: image sequences, TIFF stacks, TFDS
            records and arrays.
        max_unreadable: The fraction of videos, rounded up to whole videos, that may be unreadable
            in training, or missing or unreadable in evaluation.
        cache_gb: The memory for decoded frames. It affects speed, and never results.
        workers: The number of decoding processes, which share `cache_gb`. With 0, threads decode.
            A script that sets it needs a `__main__` guard.
        sampling: How pretraining samples. `video` takes each video equally often. `duration`
            samples in proportion to duration, and distant moments of a recording are negatives.
            `auto` is `duration` for one video, for segments, and if videos over 30 s are most of
            the total duration.
    """

    path: str
    splits: str
    split: Annotated[int, Ge(1)]
    frame_rate: Annotated[float, Interval(ge=0.01, le=10_000)]
    max_unreadable: UnitInterval
    cache_gb: NonNegativeFloat
    workers: NonNegativeInt
    sampling: Sampling = "auto"

    def has_path(self, path: str | os.PathLike[str]) -> bool:
        """Whether `path` names the same file or directory as `self.path`."""
        local_paths = (os.path.realpath(file_io.resolve_path(p)) for p in (self.path, path))
        return self.path not in ("", OBJECTS_PATH) and len(set(local_paths)) == 1

    def make_paths_absolute(self) -> "DataConfig":
        path = self.path if self.path == OBJECTS_PATH else file_io.get_absolute_path(self.path)
        return dataclasses.replace(self, path=path, splits=file_io.get_absolute_path(self.splits))


@dataclasses.dataclass(frozen=True)
class TrainConfig:
    """The `train` section.

    Attributes:
        steps: The total number of updates.
        batch_size: The number of videos in a step, over all devices.
        log_every: The number of steps between logs.
        checkpoint_every: The number of steps between checkpoints.
        validate_every: The number of steps between validations. 0 disables validation.
        patience: Stops after this many validations without improvement. 0 disables early stopping.
        collapse_ratio: The run has collapsed if the standard deviation of its embeddings falls to
            this fraction of the first step's. 0 disables all collapse checks.
        accumulate: The number of microbatches whose gradients are accumulated for one update.
            Multiplied by the device count, it must divide `batch_size`.
        allow_code_change: Resumes although the code of a custom method or backbone has changed. It
            is never stored.
        profile_steps: The number of steps to trace with the profiler. It is never stored.
    """

    steps: _StepCount
    batch_size: Annotated[int, Ge(2)]
    log_every: _StepCount
    checkpoint_every: _StepCount
    validate_every: NonNegativeInt
    patience: NonNegativeInt
    collapse_ratio: UnitInterval
    accumulate: _StepCount = 1
    allow_code_change: bool = False
    profile_steps: Annotated[int, Interval(ge=0, le=1000)] = 0


@dataclasses.dataclass(frozen=True)
class Config:
    """A validated config.

    Attributes:
        seed: Determines the initial weights, data order, crops, augmentation and noise.
        methods: The section of each method, with the base method first. The section of an
            unregistered method is a dict, so that a run's encoder opens without the method's code.
        augment: None for a `FrameEncoder`.
        scenes: None for a `VideoEncoder`.
        data_objects: The videos, if `data.path` is `OBJECTS_PATH`. They are never stored.
    """

    seed: Seed
    data: DataConfig
    clip: ClipConfig
    optimizer: OptimizerConfig
    train: TrainConfig
    encoder: VideoEncoder | FrameEncoder
    methods: Mapping[str, Any]
    augment: AugmentationConfig | None = None
    scenes: ScenesConfig | None = None
    data_objects: Any = dataclasses.field(default=None, compare=False, repr=False)

    @property
    def method_name(self) -> str:
        """The names of the method sections, such as `dpc + cep`."""
        return " + ".join(self.methods)

    def open_dataset(self, remove_leaks: bool = True) -> VideoDataset:
        """Lists the videos. Removing leaks decodes each video that has no cached fingerprint."""
        data = self.data
        if not data.path:
            raise ArgumentError("data", "This config needs videos, but data is not set.")
        if data.path != OBJECTS_PATH:
            open_path = sources.open_dataset if remove_leaks else sources.list_dataset
            return open_path(data.path, data.splits, data.split, data.frame_rate)
        if self.data_objects is None:
            raise ArgumentError(
                "data", "The run's videos were Python objects, which it does not store. Set data."
            )
        if data.splits:
            raise ArgumentError(
                "splits",
                f"splits={data.splits!r} needs a path as data. To split Python objects, pass a"
                " dict with the keys train, val or test.",
            )
        return sources.open_collection(self.data_objects, data.frame_rate, remove_leaks)
