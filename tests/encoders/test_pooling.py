"""Grid pooling."""

import jax
import numpy as np
import pytest

import temporal_jax
from temporal_jax.encoders import BACKBONES, create_encoder
from temporal_jax.encoders.pooling import compute_grid_features
from tests.helpers import small_configs
from tests.inference.recordings import create_model

RNG = np.random.default_rng(0)


def average_halves(x, axis):
    """Repeating each element splits the middle one of an odd length between the halves."""
    return [half.mean(axis, keepdims=True) for half in np.split(x.repeat(2, axis), 2, axis)]


@pytest.mark.parametrize("shape", [(2, 2, 2), (8, 7, 4), (1, 3, 1)])
def test_grid_features_match_numpy(shape):
    feature_map, expected = RNG.normal(size=(3, *shape, 5)).astype(np.float32), []
    for difference_axes in ("", "t", "h", "w", "th", "tw", "hw", "thw"):
        x = feature_map
        for axis, name in enumerate("thw", 1):
            first, second = average_halves(x, axis)
            x = (second - first if name in difference_axes else second + first) / 2
        expected.append(x.reshape(3, 5))
    for count in (4, 8):
        actual = compute_grid_features(feature_map, count)
        np.testing.assert_allclose(actual, np.hstack(expected[:count]), atol=1e-6)


def test_grid_embedding_starts_with_the_mean_and_depends_on_order():
    mean_model = create_model("one_layer")
    grid_model = temporal_jax.load(mean_model, {"encoder.pooling": "grid"})
    clips = RNG.integers(0, 256, (1, 2, 16, 16, 3), np.uint8)
    forward = np.asarray(grid_model.encode(clips))
    np.testing.assert_allclose(forward[:, :6], mean_model.encode(clips), 1e-6)
    assert forward.shape == (1, 6 * 9)
    assert np.abs(forward - grid_model.encode(clips[:, ::-1])).max() > 1e-3


@pytest.mark.parametrize("name", small_configs.mark_slow_except(BACKBONES, "resnet_narrow"))
def test_grid_width_does_not_depend_on_clip_shape(name):
    mean, grid = (create_encoder(name, pooling=pooling) for pooling in ("mean", "grid"))
    patch_size = getattr(grid.backbone_config, "patch_size", 16)
    counts = {
        grid.get_feature_count((8 * n, 2 * n * patch_size, 2 * n * patch_size, 3)) for n in (1, 2)
    }
    assert len(counts) == 1
    assert counts.pop() > mean.get_feature_count((8, 2 * patch_size, 2 * patch_size, 3))


@pytest.mark.parametrize(("preset", "feature_count"), [("cvrl_small", 6), ("finetune_small", 54)])
def test_only_a_classifier_trains_on_grid_features(preset, feature_count):
    step = small_configs.create_step(preset, encoder__name="one_layer", encoder__pooling="grid")
    assert step.method.encoder.get_feature_count(step.clip_shape) == feature_count
    jax.eval_shape(step.apply_update, jax.eval_shape(step.init_state), step.get_batch_shapes(8))
