"""Converts a `Config` to the nested values that users write and that runs store."""

import dataclasses
import json
import reprlib
from collections.abc import Collection
from typing import Any

from flax import traverse_util

from temporal_jax.config.schema import Config
from temporal_jax.encoders import VideoEncoder
from temporal_jax.encoders.video import SHARED_KEYS

# These apply to one launch.
_UNSTORED_TRAIN_KEYS = ("allow_code_change", "profile_steps")


def serialize_config(config: Config) -> dict[str, Any]:
    """Returns the values to store. Within a section, the keys are the documented field names."""
    values = _to_nested_values(config)
    for key in _UNSTORED_TRAIN_KEYS:
        del values["train"][key]
    return values


def flatten_config(config: Config) -> dict[str, Any]:
    """Returns every value by its dotted key."""
    return traverse_util.flatten_dict(_to_nested_values(config), sep=".")


def to_canonical_json(config: Config) -> str:
    """Returns a string that is equal for equal configs."""
    return json.dumps(flatten_config(config), sort_keys=True)


def list_differences(earlier: Config, current: Config, ignored_keys: Collection[str]) -> list[str]:
    """Describes each value that differs."""
    if earlier.method_name != current.method_name:
        return [f"the method ({earlier.method_name}, now {current.method_name})"]
    earlier_values = flatten_config(earlier)
    return [
        f"{key} ({reprlib.repr(earlier_values.get(key))}, now {reprlib.repr(value)})"
        for key, value in flatten_config(current).items()
        if key not in ignored_keys and earlier_values.get(key) != value
    ]


def _to_nested_values(config: Config) -> dict[str, Any]:
    sections = {
        "data": config.data,
        "clip": config.clip,
        "optimizer": config.optimizer,
        "train": config.train,
        "encoder": config.encoder,
        "augment": config.augment,
        "scenes": config.scenes,
        **config.methods,
    }
    return {"seed": config.seed} | {
        name: _to_section_values(section)
        for name, section in sections.items()
        if section is not None
    }


def _to_section_values(section: Any) -> dict[str, Any]:
    if isinstance(section, VideoEncoder):
        shared = {key: getattr(section, key) for key in SHARED_KEYS}
        return shared | dataclasses.asdict(section.backbone_config)
    return dataclasses.asdict(section) if dataclasses.is_dataclass(section) else dict(section)  # type: ignore[arg-type]
