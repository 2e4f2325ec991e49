"""Presets for Playback Rate Perception (PRP)."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.families.cep import add_cep, add_small_cep
from temporal_jax_configs.preset import Preset


@Preset
def prp() -> ConfigDict:
    """Playback Rate Perception, sized for an accelerator.

    R(2+1)D on 16x112x112 clips, for 300 epochs of UCF101 on one accelerator.
    """
    config = create_base_config(pooling="mean")
    config.prp = {
        "width": 512,
        "target_size": 112,
        "rate_weight": 0.1,
        "reconstruction_weight": 1.0,
    }
    config.clip.update(size=112, fps=25.0, random_crop=False, min_crop_area=1.0)
    config.augment.update(flip=0.0, jitter=0.0, grey=0.0)
    config.encoder.name = "r2plus1d"
    config.optimizer.update(name="sgd", learning_rate=0.01, weight_decay=5e-4, reference_batch=8)
    config.optimizer.warmup_steps = 0
    config.train.update(steps=358_000, batch_size=8, validate_every=10_000)
    return config


@Preset
def prp_small() -> ConfigDict:
    """Playback Rate Perception, sized for two CPU cores."""
    config = apply_cpu_scale(create_base_config(pooling="mean"))
    config.prp = prp.get_config().prp
    config.prp.update(width=64, target_size=16)
    config.clip.fps = 12.0
    config.train.steps = 4000
    return config


@Preset
def prp_cep() -> ConfigDict:
    """PRP combined with CEP, sized for an accelerator.

    Row 6 of the CEP paper's Table 1, on UCF101, with the `cep` section of `cep`. The table lists
    224 pixels; this preset uses 112, as the PRP authors' code does.
    """
    config = add_cep(prp.get_config())
    # PRP uses no augmentation, but CEP requires it to obfuscate optical flow.
    config.clip.update(random_crop=True, min_crop_area=0.35)
    config.augment.update(flip=0.5, jitter=1.0)
    return config


@Preset
def prp_cep_small() -> ConfigDict:
    """PRP combined with CEP, sized for two CPU cores."""
    config = add_small_cep(prp_small.get_config())
    config.train.steps = 1900
    return config
