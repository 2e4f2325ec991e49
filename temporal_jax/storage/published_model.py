"""Gives a published model the config of a trained one."""

from data_pipelines.sources import PathLike
from temporal_jax.config.parsing import parse_config
from temporal_jax.pretrained import read_pretrained
from temporal_jax.storage.model_state import ModelState
from temporal_jax_configs import create_base_config

_TIME_STEP_COUNT = 8
_FRAME_RATE = 4.0
# The presets' learning rates are for random weights, and would erase pretrained ones.
_TRANSFORMER_RATE_SCALE, _CONVOLUTION_RATE_SCALE = 0.02, 0.2


def read_published_model(source: PathLike) -> ModelState:
    """Returns a model whose config has no method."""
    pretrained, values = read_pretrained(source), create_base_config().to_dict()
    is_transformer = "patch_size" in pretrained.encoder
    values["encoder"] |= pretrained.encoder | {
        "dtype": "float32",
        "initial_weights": pretrained.reference,
        "learning_rate_scale": (
            _TRANSFORMER_RATE_SCALE if is_transformer else _CONVOLUTION_RATE_SCALE
        ),
    }
    values["clip"] |= {
        "frames": _TIME_STEP_COUNT * pretrained.encoder.get("tubelet_size", 1),
        "size": pretrained.size,
        "fps": _FRAME_RATE,
        "sampling": "sparse",
    }
    return ModelState(parse_config(values), 0, pretrained.variables, path=pretrained.reference)
