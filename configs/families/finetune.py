"""Presets for supervised fine-tuning."""

from ml_collections import ConfigDict

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.preset import Preset


@Preset
def finetune_ucf101() -> ConfigDict:
    """The CEP paper's fine-tuning on UCF101: all layers, for 30 epochs of split 1.

    It is sized for eight accelerators, and trains 3D-ResNet-18 from scratch if no pretrained run is
    given. The paper specifies no optimizer or test views, and its code has no fine-tuning config.
    SGD, its learning rate and the ten test clips are RSPNet's for S3D-G. For ResNet-18, RSPNet uses
    a learning rate of 0.1.
    """
    config = create_base_config(pooling="mean")
    config.finetune = {
        "dropout": 0.5,
        "label_smoothing": 0.0,
        "encoder_rate": 1.0,
        "test_clips": 10,
        "test_crops": 1,
    }
    config.clip.min_crop_area = 0.25
    config.augment.update(jitter=0.0, grey=0.0)
    config.optimizer.update(name="sgd", learning_rate=0.005, weight_decay=1e-4, reference_batch=16)
    config.optimizer.warmup_steps = 150
    config.train.update(
        steps=4470, batch_size=64, log_every=50, checkpoint_every=450, validate_every=450
    )
    return config


@Preset
def finetune_hmdb51() -> ConfigDict:
    """The CEP paper's fine-tuning on HMDB51: all layers, for 30 epochs of split 1."""
    config = finetune_ucf101.get_config()
    config.train.update(steps=1680, checkpoint_every=200, validate_every=200)
    return config


@Preset
def finetune_small() -> ConfigDict:
    """Fine-tuning, sized for two CPU cores.

    It trains `resnet_narrow` from scratch if no pretrained run is given.
    """
    config = apply_cpu_scale(create_base_config(pooling="mean"))
    config.finetune = finetune_ucf101.get_config().finetune
    config.finetune.label_smoothing = 0.1
    config.optimizer.learning_rate = 1e-3
    config.train.update(steps=1000, validate_every=200)
    return config
