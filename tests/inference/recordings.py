"""The test recording's timing, segments of it, and a model with random weights."""

from data_pipelines.videos import Video
from temporal_jax.model import Model
from tests.helpers import small_configs

FRAME_COUNT, FRAME_RATE = 1000, 25
DURATION = FRAME_COUNT / FRAME_RATE
# Unsorted, overlapping, repeated, shorter than a clip or a frame, and up to the end.
BOUNDS = [(30, 38.5), (1, 1.2), (1.1, 4), (0, 0.01), (1, 1.2), (12.03, 12.31), (39.5, DURATION)]


def create_segments(path):
    return [Video(path, segment=bounds) for bounds in BOUNDS]


def create_model(encoder_name="one_layer", seed=0):
    config = small_configs.create_config(encoder__name=encoder_name)
    shapes = config.encoder.get_variable_shapes(config.clip.shape)
    return Model(config, 0, small_configs.create_random_arrays(shapes, seed))
