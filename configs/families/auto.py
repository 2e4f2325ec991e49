"""Presets that derive their clip and their size from the unlabeled data and the devices."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import create_base_config
from temporal_jax_configs.families.finetune import finetune_small
from temporal_jax_configs.preset import Preset


def _create_flow_config() -> ConfigDict:
    """Returns a config for the `flow` backbone, without a method section."""
    config = create_base_config()
    # A flip would make left and right equal, and flow does not depend on color.
    config.augment.update(flip=0.0, jitter=0.0, grey=0.0)
    config.clip.update(frames=None, size=None, fps=None, random_crop=False)
    with config.encoder.unlocked():
        config.encoder.update(name="flow", dtype="float32", width=None, flow_size=None)
    config.optimizer.update(learning_rate=1e-3, weight_decay=0.0, warmup_steps=20)
    config.train.update(batch_size=None, log_every=20, checkpoint_every=100)
    config.data.cache_gb = 2.0
    return config


@Preset
def auto() -> ConfigDict:
    """A motion encoder that adapts to the data and the device. It downloads nothing.

    It derives its frame rate, clip length, size, width and batch size, and prints them.
    """
    config = _create_flow_config()
    config.coherence = {
        "mixing": 2.0,
        "retention": 0.08,
        "identity_weight": 1.5,
        "temporal_weight": 0.0,
        "prediction_weight": 0.0,
        "cycle_weight": 0.0,
        "temperature": 0.2,
    }
    config.train.update(steps=300, validate_every=100)
    return config


@Preset
def auto_dinov2() -> ConfigDict:
    """`auto`, joined to frozen DINOv2-small for appearance. It downloads that model (88 MB)."""
    config = auto.get_config()
    config.encoder.update(name="flow_dinov2", initial_weights="hf://facebook/dinov2-small")
    config.clip.size = 112
    # Validation would run DINOv2 on every video, which takes longer than the training.
    config.train.validate_every = 0
    return config


@Preset
def finetune_auto() -> ConfigDict:
    """Fine-tuning of `auto` or `auto_dinov2`, which starts from the linear probe.

    `finetune` uses it for those runs by default.
    """
    config = _create_flow_config()
    config.finetune = finetune_small.get_config().finetune.to_dict() | {"probe_init": True}
    config.finetune.update(dropout=0.2, label_smoothing=0.0)
    config.clip.update(random_crop=True, min_crop_area=0.6)
    config.optimizer.learning_rate = 1e-4
    config.train.update(steps=200, batch_size=32, validate_every=100)
    return config
