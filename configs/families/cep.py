"""Presets for Cycle Encoding Prediction (CEP)."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.preset import Preset

_PAPER_STEPS = 537_000
# The predictors of `mixed_cep_small` see half of its 128 units.
_MIXED_OVERRIDES = {"invariant_share": 0.5, "noise_reference_size": 64}


def add_cep(config: ConfigDict) -> ConfigDict:
    """Adds the default `cep` section and Sync-TGN to `config` in place, and returns `config`."""
    section = {
        "embedding_size": 256,
        "hidden_size": 2048,
        "head_layers": 2,
        "normalise_heads": True,
        "unit_length": True,
        "noise_scale": 0.1,
        "noise_reference_size": 128,
        "predictor_final_relu": False,
        "temperature": 0.1,
        "target": "online",
        "target_lag": 5000,
        "lag_reference_steps": _PAPER_STEPS,
        "proxy_momentum": 0.99,
        "hard_negatives": 4,
        "batch_negatives": True,
        "bank": "none",
        "bank_size": 192,
        "bank_samples": 16,
        "prediction_weight": 1.0,
        "cycle_weight": 0.1,
        "cycle_reference": "target",
        "instance_weight": 1.0,
        "shared_predictor": False,
        "obfuscate": True,
        "preserve_time": False,
        "invariant_share": 0.0,
        "coherence_weight": 1.0,
        "decorrelation": 3.0,
    }
    with config.unlocked():
        config.cep = section
    config.encoder.norm = "tgn"
    return config


def add_small_cep(config: ConfigDict) -> ConfigDict:
    """Like `add_cep`, with layer sizes for a CPU."""
    add_cep(config).cep.update(embedding_size=128, hidden_size=256)
    return config


@Preset
def cep() -> ConfigDict:
    """CEP with the default hyperparameters, sized for accelerators.

    3D-ResNet-18 on 16x224x224 clips, for about 50 epochs of Kinetics-400 on eight accelerators, as
    in row 13 of the CEP paper's Table 1. The hyperparameters were selected with `cep_small`.
    """
    config = add_cep(create_base_config(pooling="mean"))
    config.encoder.motion = 0.95
    config.augment.fade_background = 0.5
    return config


@Preset
def cep_small() -> ConfigDict:
    """CEP with the default hyperparameters, sized for two CPU cores."""
    return add_small_cep(apply_cpu_scale(create_base_config(pooling="mean")))


@Preset
def cep_demo() -> ConfigDict:
    """`cep_small` shortened to 600 steps."""
    config = cep_small.get_config()
    config.train.update(steps=600, validate_every=200)
    return config


@Preset
def cep_paper() -> ConfigDict:
    """CEP with the paper's hyperparameters. It diverges at small size; prefer `cep`.

    Row 13 of the CEP paper's Table 1: 3D-ResNet-18, for 50 epochs of Kinetics-400.
    The methods guide lists the values chosen where the paper specifies none.
    """
    config = add_cep(create_base_config(pooling="mean"))
    config.cep.update(
        embedding_size=2048,
        head_layers=1,
        normalise_heads=False,
        unit_length=False,
        noise_scale=1.0,
        noise_reference_size=0,
        predictor_final_relu=True,
        temperature=1.0,
        target="lagged",
        proxy_momentum=0.9,
        batch_negatives=False,
        bank="dynamic",
        instance_weight=0.0,
    )
    config.clip.update(random_crop=False, min_crop_area=1.0, crop="center")
    config.augment.grey = 0.0
    config.encoder.dtype = "float32"
    config.optimizer.update(name="sgd", learning_rate=0.01, weight_decay=1e-4)
    config.optimizer.update(schedule="constant", warmup_steps=0)
    config.train.update(steps=_PAPER_STEPS, batch_size=24, validate_every=10_000)
    return config


@Preset
def cep_slowfast() -> ConfigDict:
    """CEP with SlowFast-R50 at 128 pixels, on Kinetics-400.

    Row 2 of the CEP paper's Table 1, with the hyperparameters of `cep`.
    """
    config = cep.get_config()
    config.encoder.name = "slowfast"
    config.clip.size = 128
    return config


@Preset
def cep_resnet34() -> ConfigDict:
    """CEP with 3D-ResNet-34, on Kinetics-400.

    Row 9 of the CEP paper's Table 1, with the hyperparameters of `cep`.
    """
    config = cep.get_config()
    config.encoder.name = "resnet34"
    return config


@Preset
def cep_r2plus1d() -> ConfigDict:
    """CEP with R(2+1)D, on Kinetics-400.

    Row 16 of the CEP paper's Table 1, with the hyperparameters of `cep`.
    """
    config = cep.get_config()
    config.encoder.update(name="r2plus1d", remat=True)
    return config


@Preset
def cep_r2plus1d_ucf101() -> ConfigDict:
    """CEP with R(2+1)D, on UCF101 only.

    Row 5 of the CEP paper's Table 1, with the hyperparameters of `cep`. The paper specifies no
    training length; this preset uses PRP's 300 epochs.
    """
    config = cep_r2plus1d.get_config()
    config.train.steps = 45_000
    return config


@Preset
def cep_s3dg() -> ConfigDict:
    """CEP with S3D-G, on Kinetics-400.

    Row 20 of the CEP paper's Table 1, with the hyperparameters of `cep`.
    """
    config = cep.get_config()
    config.encoder.name = "s3dg"
    return config


@Preset
def mixed_cep() -> ConfigDict:
    """CEP with a temporal coherence loss on half of its embedding, sized for accelerators."""
    config = cep.get_config()
    config.cep.update(_MIXED_OVERRIDES)
    return config


@Preset
def mixed_cep_small() -> ConfigDict:
    """`mixed_cep`, sized for two CPU cores."""
    config = cep_small.get_config()
    config.cep.update(_MIXED_OVERRIDES)
    return config
