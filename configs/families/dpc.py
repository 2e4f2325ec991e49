"""Presets for Dense Predictive Coding (DPC)."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.families.cep import add_cep, add_small_cep
from temporal_jax_configs.preset import Preset


@Preset
def dpc() -> ConfigDict:
    """Dense Predictive Coding, sized for accelerators.

    A 2D/3D ResNet-34 on eight blocks of 5x224x224, for 150 epochs of Kinetics-400 on eight
    accelerators.
    """
    config = create_base_config(pooling="mean")
    config.dpc = {"seen_blocks": 5, "predicted_blocks": 3, "dropout": 0.1}
    config.clip.update(frames=5, min_crop_area=0.5)
    config.augment.update(brightness=0.5, contrast=0.5, saturation=0.5, hue=0.25, grey=0.5)
    config.augment.update(colour_per="frame", grey_by="channel")
    config.encoder.update(name="resnet34_2d3d", norm="bn")
    config.optimizer.update(name="adam", learning_rate=1e-3, weight_decay=1e-5, reference_batch=48)
    config.optimizer.update(schedule="constant", warmup_steps=0)
    config.train.update(steps=750_000, batch_size=48, validate_every=10_000)
    return config


@Preset
def dpc_small() -> ConfigDict:
    """Dense Predictive Coding, sized for two CPU cores."""
    config = apply_cpu_scale(create_base_config(pooling="mean"))
    config.dpc = dpc.get_config().dpc
    config.dpc.update(seen_blocks=3, predicted_blocks=2)
    config.clip.frames = 4
    config.augment.colour_per = "snippet"
    config.train.steps = 4500
    return config


@Preset
def dpc_cep() -> ConfigDict:
    """DPC combined with CEP, sized for accelerators.

    Row 10 of the CEP paper's Table 1, on Kinetics-400, with the `cep` section of `cep`.
    """
    return add_cep(dpc.get_config())


@Preset
def dpc_cep_small() -> ConfigDict:
    """DPC combined with CEP, sized for two CPU cores."""
    config = add_small_cep(dpc_small.get_config())
    config.train.steps = 2700
    return config
