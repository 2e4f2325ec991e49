"""Short pretraining and fine-tuning runs that share their compiled steps."""

import temporal_jax
from tests.helpers.small_configs import get_size_overrides, to_dotted_keys

_ENCODER = {"encoder.name": "one_layer", "encoder.motion": 0}
# Fine-tuning inherits the encoder and the clip shape.
_FINE_TUNING = {
    key: value
    for key, value in get_size_overrides("finetune_small").items()
    if key.startswith(("train.", "optimizer."))
}
# The mean pixel value of each class. The names need escaping in CSV, HTML and plots.
BRIGHTNESS_CLASSES = {"=dark": 40, "<b>$mid^$": 128, "light": 215}
LEARNING_OVERRIDES = {
    "train__steps": 60,
    "train__log_every": 60,
    "train__checkpoint_every": 60,
    "optimizer__learning_rate": 0.05,
    "augment__jitter": 0,
    "finetune__dropout": 0,
    "finetune__test_crops": 3,
}


def pretrain_encoder(data, workdir, **overrides):
    values = get_size_overrides("cvrl_small") | _ENCODER | {"train.steps": 2}
    values |= to_dotted_keys(overrides)
    return temporal_jax.pretrain("cvrl_small", data=data, workdir=workdir, overrides=values)


def finetune_encoder(run, data, workdir, **overrides):
    values = _FINE_TUNING | {"train.steps": 2} | to_dotted_keys(overrides)
    return temporal_jax.finetune(run, data=data, workdir=workdir, overrides=values)
