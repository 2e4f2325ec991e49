"""Presets for Contrastive Video Representation Learning (CVRL)."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.preset import Preset


@Preset
def cvrl() -> ConfigDict:
    """Contrastive Video Representation Learning, sized for accelerators.

    R3D-50 on 16x224x224 clips, for 200 epochs of Kinetics-400 on 64 accelerators.
    """
    config = create_base_config(pooling="mean")
    config.cvrl = {
        "hidden_size": 2048,
        "hidden_layers": 3,
        "embedding_size": 128,
        "temperature": 0.1,
        "second_blur": 0.1,
        "second_solarise": 0.2,
    }
    config.clip.update(fps=12.5, min_crop_area=0.3, max_aspect=2.0)
    config.augment.update(brightness=0.8, contrast=0.8, saturation=0.8, hue=0.2)
    config.augment.update(jitter=0.8, blur=1.0)
    config.encoder.update(name="slow50_strided", norm="bn")
    config.optimizer.update(name="sgd", learning_rate=0.32, weight_decay=1e-6, reference_batch=1024)
    config.optimizer.warmup_steps = 1200
    config.train.update(steps=47_000, batch_size=1024, validate_every=2000)
    return config


@Preset
def cvrl_small() -> ConfigDict:
    """CVRL, sized for two CPU cores."""
    config = apply_cpu_scale(create_base_config(pooling="mean"))
    config.cvrl = cvrl.get_config().cvrl
    config.cvrl.update(hidden_size=256, hidden_layers=1, second_blur=0.0, second_solarise=0.0)
    config.train.steps = 7500
    return config
