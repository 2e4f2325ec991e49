"""Selects the task for a config or a model."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.videos import VideoDataset
from temporal_jax.config.migration import TaskMetadata
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import flatten_config
from temporal_jax.encoders import VideoEncoder
from temporal_jax.storage.model_state import ModelState
from temporal_jax.tasks.base import Task
from temporal_jax.tasks.classification import ClassificationTask
from temporal_jax.tasks.probe import ProbeTask
from temporal_jax.tasks.scenes import SceneTask
from temporal_jax.tasks.video import VideoTask

_INHERITED_CLIP_KEYS = ("clip.frames", "clip.size", "clip.fps", "clip.crop", "clip.region")
# These do not change what the pretrained variables mean.
_UNINHERITED_ENCODER_KEYS = (
    *("encoder.norm", "encoder.dtype", "encoder.remat"),
    *("encoder.initial_weights", "encoder.frozen_parameters"),
)
# A frozen encoder's features must be those of `embed`.
_FROZEN_KEYS = ("encoder.dtype", "clip.sampling")
_LOGGED_KEYS = ("encoder.name", "encoder.motion", "encoder.pooling", *_INHERITED_CLIP_KEYS)
_log = logging.getLogger(__name__)


def create_task(
    config: Config,
    metadata: TaskMetadata | None = None,
    dataset: VideoDataset | None = None,
    pretrained: ModelState | None = None,
) -> Task:
    """Returns the task of any config.

    Args:
        config: Determines the kind of task.
        metadata: That of a stored model.
        dataset: The videos of a pretraining config, if they are open already.
        pretrained: The model that a new run starts from.
    """
    if "finetune" in config.methods:
        return _select_classification_class(config)(config, metadata, pretrained)
    # A data path names videos, except for COIL-20.
    name = config.scenes.name if config.scenes else "none"
    if name == "coil20" or (name != "none" and not config.data.path):
        return SceneTask(config)
    return VideoTask(config, dataset, pretrained)


def create_model_task(model: ModelState, config: Config | None = None) -> Task:
    """Returns the task that scores `model` on the data of `config`, or on its own."""
    return create_task(config or model.config, model.task_metadata)


def create_pretraining_task(
    config: Config, dataset: VideoDataset | None = None, pretrained: ModelState | None = None
) -> Task:
    if isinstance(task := create_task(config, None, dataset, pretrained), ClassificationTask):
        raise ArgumentError(
            "config", "The config has a finetune section, so it trains on labels. Use `finetune`."
        )
    return task


def create_classification_task(config: Config, pretrained: ModelState | None) -> ClassificationTask:
    """Returns the task that fine-tunes `pretrained`, or trains from scratch."""
    if not isinstance(task := create_task(config, pretrained=pretrained), ClassificationTask):
        raise ArgumentError(
            "config",
            "The config has no finetune section. Use finetune_auto, finetune_small, finetune_ucf101"
            " or finetune_hmdb51.",
        )
    return task


def inherit_finetuning_config(
    parse: Callable[[Mapping[str, Any]], Config], pretrained: ModelState | None
) -> Config:
    """Returns a fine-tuning config with the architecture and the clip shape of `pretrained`.

    Args:
        parse: Returns the config, given the values that the pretrained model supplies.
        pretrained: The model to start from, if any.
    """
    if not pretrained:
        return parse({})
    if not isinstance(pretrained.config.encoder, VideoEncoder):
        raise UserError(
            "An autoencoder encodes single frames, and cannot be fine-tuned. Use `evaluate`."
        )
    available = flatten_config(pretrained.config)
    inherited = {
        key: value
        for key, value in available.items()
        if key in _INHERITED_CLIP_KEYS
        or (key.startswith("encoder.") and key not in _UNINHERITED_ENCODER_KEYS)
    }
    if pretrained.is_published:  # It records the revision.
        inherited["encoder.initial_weights"] = available["encoder.initial_weights"]
    config = parse(inherited)
    if getattr(config.methods.get("finetune"), "frozen", False):
        config = parse(inherited | {key: available[key] for key in _FROZEN_KEYS})
    values = flatten_config(config)
    used = (f"{key}={values[key]}" for key in _LOGGED_KEYS if values[key] == inherited[key])
    _log.info("From the pretrained model: %s.", ", ".join(used))
    return config


def get_classification_task(model: ModelState, config: Config | None = None) -> ClassificationTask:
    """`create_model_task`, for a model that must have a classifier."""
    if (
        not isinstance(task := create_model_task(model, config), ClassificationTask)
        or not model.classes
    ):
        raise UserError("This encoder has no classifier. Train one with `finetune`.")
    return task


def _select_classification_class(config: Config) -> type[ClassificationTask]:
    return ProbeTask if config.methods["finetune"].frozen else ClassificationTask
