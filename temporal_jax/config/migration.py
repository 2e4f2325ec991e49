"""The config as runs, sweeps and exports store it, in every released format.

A stored key is never renamed, because the directory names of sweep trials are hashes of keys. A
new key needs a default that behaves as earlier runs did, or an entry in `_EARLIER_VALUES`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from temporal_jax.config.parsing import Overrides, parse_config
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import serialize_config

# For keys that earlier formats lack, by section.
_EARLIER_VALUES: dict[str, dict[str, Any]] = {
    "clip": {"crop": "center"},
    "data": {"sampling": "video"},
    "cep": {"cycle_reference": "start", "lag_reference_steps": 0, "noise_reference_size": 0},
}
_SEGMENT_KEY = "segment_seconds"
_TASK_KEYS = ("classes", "start", _SEGMENT_KEY)


class TaskMetadata(NamedTuple):
    """What a fine-tuning run derives from its inputs, and stores in its `finetune` section.

    Attributes:
        classes: The class names, in the order of the logits.
        initial_weights_digest: Identifies the pretrained encoder; empty without one.
        segment_seconds: The median duration of the labeled segments; 0 for whole videos.
    """

    classes: tuple[str, ...] = ()
    initial_weights_digest: str = ""
    segment_seconds: float = 0.0

    def describe_change(self, earlier: "TaskMetadata") -> str | None:
        if earlier.initial_weights_digest != self.initial_weights_digest:
            return "run (the pretrained model has other weights)"
        return None if earlier.classes == self.classes else "data.path (it has other classes)"


def write_stored_config(config: Config, task: TaskMetadata | None = None) -> dict[str, Any]:
    values = serialize_config(config)
    if task and task.classes:
        values["finetune"] |= {"classes": task.classes, "start": task.initial_weights_digest}
        values["finetune"] |= {_SEGMENT_KEY: task.segment_seconds} if task.segment_seconds else {}
    return values


def read_stored_config(stored: Mapping[str, Any], overrides: Overrides | None = None) -> Config:
    values = dict(stored)
    for name in _EARLIER_VALUES.keys() & stored.keys():
        values[name] = _EARLIER_VALUES[name] | stored[name]
    if section := values.get("finetune"):
        values["finetune"] = {k: v for k, v in section.items() if k not in _TASK_KEYS}
    return parse_config(values, overrides)


def read_task_metadata(stored: Mapping[str, Any]) -> TaskMetadata:
    section = stored.get("finetune", {})
    return TaskMetadata(
        tuple(section.get("classes", ())), section.get("start", ""), section.get(_SEGMENT_KEY, 0.0)
    )


def inherit_earlier_values(values: Mapping[str, Any], stored: Config | None) -> Mapping[str, Any]:
    """Returns `values` with each of `_EARLIER_VALUES` that the run or sweep to resume has."""
    inherited, stored_values = dict(values), serialize_config(stored) if stored else {}
    for name in _EARLIER_VALUES.keys() & stored_values.keys() & values.keys():
        kept = {k: v for k, v in _EARLIER_VALUES[name].items() if stored_values[name][k] == v}
        if kept:
            inherited[name] = {**values[name], **kept}
    return inherited
