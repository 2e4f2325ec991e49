"""Presets for CEP as its authors' released code trains it."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.preset import Preset


@Preset
def cep_authors() -> ConfigDict:
    """CEP with the losses and hyperparameters of its authors' code, sized for accelerators.

    3D-ResNet-18 on 16x224x224 RGB clips, for 50 epochs of Kinetics-400. The methods guide lists
    its differences from the paper.
    """
    config = create_base_config(pooling="mean")
    config.cep_authors = {
        "embedding_size": 2048,
        "hidden_size": 4096,
        "queue_size": 16_384,
        "momentum": 0.99,
        "temperature": 0.07,
        "instance_weight": 1.0,
        "prediction_weight": 1.0,
        "cycle_weight": 0.1,
    }
    config.clip.update(fps=24.0, min_crop_area=0.4)
    config.augment.hue = 0.4
    config.encoder.update(pixel_mean=(0.485, 0.456, 0.406), pixel_std=(0.229, 0.224, 0.225))
    config.optimizer.update(name="sgd", learning_rate=0.01, weight_decay=1e-4, reference_batch=64)
    with config.optimizer.unlocked():
        config.optimizer.update(warmup_steps=0, final_learning_rate_ratio=1e-3)
    config.train.update(steps=188_000, validate_every=10_000)
    return config


@Preset
def cep_authors_small() -> ConfigDict:
    """CEP with the losses of its authors' code, sized for two CPU cores.

    It has the input, augmentation and optimizer of the other `_small` presets.
    """
    config = apply_cpu_scale(create_base_config(pooling="mean"))
    config.cep_authors = cep_authors.get_config().cep_authors
    config.cep_authors.update(embedding_size=128, hidden_size=256, queue_size=256)
    config.train.steps = 2500
    return config
