"""Presets for RSPNet (relative speed perception)."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.families.cep import add_cep, add_small_cep
from temporal_jax_configs.preset import Preset


@Preset
def rspnet() -> ConfigDict:
    """RSPNet, sized for accelerators.

    3D-ResNet-18 on 16x112x112 clips, for 200 epochs of Kinetics-400 on four accelerators.
    """
    config = create_base_config(pooling="mean")
    config.rspnet = {
        "embedding_size": 128,
        "queue_size": 16_384,
        "momentum": 0.999,
        "temperature": 0.07,
        "margin": 2.0,
        "motion_weight": 1.0,
    }
    config.clip.update(size=112, fps=25.0, min_crop_area=0.4)
    config.augment.hue = 0.4
    config.optimizer.update(name="sgd", learning_rate=0.1, weight_decay=1e-4, reference_batch=64)
    config.optimizer.warmup_steps = 0
    config.train.update(steps=188_000, batch_size=256, validate_every=10_000)
    return config


@Preset
def rspnet_small() -> ConfigDict:
    """RSPNet, sized for two CPU cores."""
    config = apply_cpu_scale(create_base_config(pooling="mean"))
    config.rspnet = rspnet.get_config().rspnet
    config.rspnet.update(queue_size=256, momentum=0.99)
    config.train.steps = 6100
    return config


@Preset
def rspnet_cep() -> ConfigDict:
    """RSPNet combined with CEP, with S3D-G, sized for accelerators.

    Row 21 of the CEP paper's Table 1, on Kinetics-400, with the `cep` section of `cep`.
    """
    config = add_cep(rspnet.get_config())
    config.clip.size = 224
    config.encoder.update(name="s3dg", remat=True)
    config.optimizer.learning_rate = 0.05
    return config


@Preset
def rspnet_cep_small() -> ConfigDict:
    """RSPNet combined with CEP, sized for two CPU cores."""
    config = add_small_cep(rspnet_small.get_config())
    config.train.steps = 2250
    return config
