"""A model with random weights, which needs no training."""

from temporal_jax.model import Model
from tests.helpers import small_configs


def create_model(seed=0, **overrides):
    config = small_configs.create_config(encoder__name="one_layer", **overrides)
    shapes = config.encoder.get_variable_shapes(config.clip.shape)
    return Model(config, 0, small_configs.create_random_arrays(shapes, seed))
