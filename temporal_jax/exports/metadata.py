"""The JSON that describes an export."""

from collections.abc import Mapping
from typing import Any

from temporal_jax.config.migration import write_stored_config
from temporal_jax.inference.feature_extraction import count_clips
from temporal_jax.storage.model_state import ModelState

FORMAT_VERSION = 2
_CROP_DESCRIPTIONS = {"full": "the full frame", "center": "the central square"}
_PREPROCESSING_KEYS = ("frames", "size", "fps")


def create_export_metadata(model: ModelState) -> dict[str, Any]:
    """Returns the JSON's content, which has no paths of the training machine."""
    config, clip = write_stored_config(model.config, model.task_metadata), model.config.clip
    config["data"] |= {"path": "", "splits": ""}
    if not model.config.encoder.initial_weights.startswith("hf://"):
        config["encoder"].pop("initial_weights", None)
    config.get("finetune", {}).pop("classes", None)
    preprocessing = {key: config["clip"].pop(key) for key in _PREPROCESSING_KEYS} | {
        "short_side": clip.short_side,
        "region": list(clip.region),
        "crop": f"{_CROP_DESCRIPTIONS[clip.crop]}, resized bilinearly",
        "pixels": "uint8 RGB",
        "span": 1,
        "clips_per_video": count_clips(clip),
    }
    return {
        "format_version": FORMAT_VERSION,
        "architecture": config.pop("encoder"),
        "preprocessing": preprocessing,
        "classes": list(model.classes),
        "step": model.step,
        "training": config,
    }


def extract_stored_config(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config in the form that a run stores."""
    config = {**metadata["training"], "encoder": metadata["architecture"]}
    config["clip"] = config["clip"] | {k: metadata["preprocessing"][k] for k in _PREPROCESSING_KEYS}
    if metadata["classes"]:
        config["finetune"] = config["finetune"] | {"classes": metadata["classes"]}
    return config
