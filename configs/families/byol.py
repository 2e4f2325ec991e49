"""Presets for Rho-BYOL."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.preset import Preset


@Preset
def byol() -> ConfigDict:
    """Rho-BYOL with two clips, sized for accelerators.

    Slow ResNet-50 on 8x224x224 clips, for 200 epochs of Kinetics-400 on 64 accelerators.
    """
    config = create_base_config(pooling="mean")
    config.byol = {
        "clips": 2,
        "hidden_size": 4096,
        "embedding_size": 256,
        "momentum": 0.996,
        "temperature": 0.5,
        "predictor_rate": 1.0,
    }
    config.clip.update(frames=8, fps=3.75, min_crop_area=0.27)
    config.augment.update(brightness=0.6, contrast=0.6, saturation=0.6, hue=0.15)
    config.augment.update(jitter=0.8, blur=0.5)
    config.encoder.name = "slow50"
    config.optimizer.update(name="lars", learning_rate=0.6, weight_decay=1e-6, reference_batch=64)
    config.optimizer.warmup_steps = 16_400
    config.train.update(steps=94_000, batch_size=512)
    return config


@Preset
def byol_small() -> ConfigDict:
    """Rho-BYOL, sized for two CPU cores."""
    config = apply_cpu_scale(create_base_config(pooling="mean"))
    config.byol = byol.get_config().byol
    config.byol.update(hidden_size=512, embedding_size=128, momentum=0.99, predictor_rate=10.0)
    # At the shared learning rate of 2e-3, the embeddings collapse to about four dimensions.
    config.optimizer.learning_rate = 3e-4
    config.train.steps = 4100
    return config
