"""The method-independent config sections that every preset starts from."""

from ml_collections import ConfigDict


def create_base_config(pooling: str = "grid") -> ConfigDict:
    """Returns a complete video config without a method section, sized for eight accelerators.

    It trains 3D-ResNet-18 on 16x224x224 RGB clips with AdamW, for about 50 epochs of Kinetics-400.
    The top level is unlocked so that a method section can be assigned. The existing sections are
    locked, so a misspelled key raises an error.

    Args:
        pooling: The value of `encoder.pooling`. The presets of published methods use `mean`.

    Example:
        config = apply_cpu_scale(create_base_config())
        config.my_method = {"weight": 1.0}
    """
    sections = {
        "data": {
            "path": "",
            "splits": "",
            "split": 1,
            "frame_rate": 25.0,
            "max_unreadable": 0.1,
            "cache_gb": 1.5,
            "workers": 0,
            "sampling": "auto",
        },
        "clip": {
            "frames": 16,
            "size": 224,
            "fps": 6.0,
            "random_crop": True,
            "min_crop_area": 0.35,
            "max_aspect": 4 / 3,
            "crop": "full",
            "region": (0.0, 0.0, 1.0, 1.0),
            "sampling": "dense",
        },
        "augment": {
            "flip": 0.5,
            "brightness": 0.4,
            "contrast": 0.4,
            "saturation": 0.4,
            "hue": 0.1,
            "grey": 0.2,
            "fade_background": 0.0,
            "jitter": 1.0,
            "blur": 0.0,
            "solarise": 0.0,
            "colour_per": "look",
            "grey_by": "luma",
        },
        "encoder": {
            "name": "resnet18",
            "norm": "tgn",
            "dtype": "bfloat16",
            "width": 1.0,
            "motion": 0.0,
            "remat": False,
            "pooling": pooling,
            "pixel_mean": (0.45, 0.45, 0.45),
            "pixel_std": (0.225, 0.225, 0.225),
            "initial_weights": "",
            "frozen_parameters": "",
            "learning_rate_scale": 1.0,
        },
        "optimizer": {
            "name": "adamw",
            "learning_rate": 1e-3,
            "momentum": 0.9,
            "weight_decay": 0.05,
            "schedule": "cosine",
            "warmup_steps": 2000,
            "reference_batch": 0,
            "max_gradient_norm": 0.0,
        },
        "train": {
            "steps": 200_000,
            "batch_size": 64,
            "accumulate": 1,
            "log_every": 100,
            "checkpoint_every": 2000,
            "validate_every": 5000,
            "patience": 0,
            "collapse_ratio": 0.05,
            "profile_steps": 0,
            "allow_code_change": False,
        },
    }
    locked_sections = {name: ConfigDict(values).lock() for name, values in sections.items()}
    return ConfigDict({"seed": 0, **locked_sections})


def apply_cpu_scale(config: ConfigDict) -> ConfigDict:
    """Scales a video config to two CPU cores and a few hundred videos.

    Sets the clip shape, encoder, input, learning rate and training length that the `_small` presets
    share. Method sections are not changed.

    Args:
        config: A config from `create_base_config`. It is modified in place.

    Returns:
        `config`.
    """
    config.clip.update(frames=8, size=48)
    config.encoder.update(name="resnet_narrow", dtype="float32")
    # On RGB input, a small encoder identifies videos by their backgrounds and ignores motion.
    config.encoder.motion = 0.95
    config.augment.fade_background = 0.5
    config.optimizer.update(learning_rate=2e-3, warmup_steps=50)
    config.train.update(
        steps=3600, batch_size=16, log_every=20, checkpoint_every=200, validate_every=600
    )
    return config
