"""`encoder.frozen_parameters` and `encoder.learning_rate_scale`."""

import jax
import numpy as np
import pytest
from flax import traverse_util

from data_pipelines.errors import UserError
from temporal_jax.layers.parameter_paths import matches_path
from tests.helpers import small_configs


def create_step(**overrides):
    values = small_configs.SGD | {"encoder__name": "one_layer"} | overrides
    return small_configs.create_step("finetune_small", **values)


def compute_changes(step):
    """Returns the change of each variable in one update, by path."""
    state = small_configs.create_random_state(step)
    updated, _ = jax.jit(step.apply_update)(state, small_configs.create_batch(step, 0))
    changes = jax.tree.map(np.subtract, updated.weights, state.weights)
    return traverse_util.flatten_dict(changes._asdict(), sep="/")


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("stage1_block0", True),
        ("stage1_block0/", True),
        ("stem_*, stage[01]_*", True),
        ("*/kernel", True),
        ("stage1", False),
        ("conv1", False),
        ("", False),
    ],
)
def test_pattern_matches_a_parameter_or_its_module(patterns, expected):
    assert matches_path(patterns, ("stage1_block0", "conv1", "kernel")) is expected


@pytest.mark.parametrize(
    ("patterns", "accumulate", "frozen"),
    [
        ("unit/conv", 1, "encoder/unit/conv"),
        ("*/norm", 2, "encoder/unit/norm"),
        ("*", 1, "encoder"),
    ],
)
def test_only_frozen_variables_keep_their_values(patterns, accumulate, frozen):
    step = create_step(
        encoder__frozen_parameters=patterns, train__accumulate=accumulate, optimizer__weight_decay=1
    )
    for path, change in compute_changes(step).items():
        assert change.any() == (frozen not in path), path


def test_frozen_parameters_have_no_optimizer_state_or_gradient():
    def count_costs(patterns):
        step = create_step(encoder__frozen_parameters=patterns)
        state = jax.eval_shape(step.init_state)
        lowered = jax.jit(step.apply_update).lower(state, step.get_batch_shapes(8))
        return len(jax.tree.leaves(state.optimizer_state)), lowered.cost_analysis()["flops"]

    (all_count, all_flops), (count, flops) = count_costs(""), count_costs("*")
    assert (all_count, count) == (5, 2)
    assert flops < all_flops


def test_frozen_stem_normalizes_as_in_inference():
    encoder = small_configs.create_config(encoder__frozen_parameters="*").encoder
    clips = np.random.default_rng(0).random((3, 1, 2, 16, 16, 3), np.float32)
    variables = small_configs.create_random_variables(encoder, clips)
    keys = jax.random.split(jax.random.key(0), 3)
    output, batch_stats = jax.jit(encoder.apply_training)(variables, clips, keys)
    expected = jax.jit(encoder.apply)(variables, clips)
    np.testing.assert_allclose(output.pooled, expected.pooled, 1e-5)
    small_configs.assert_trees_equal(batch_stats, variables["batch_stats"])


def test_pattern_without_a_match_is_refused():
    with pytest.raises(UserError, match=r"'stem', which matches no parameter.* start with unit"):
        jax.eval_shape(create_step(encoder__frozen_parameters="unit,stem").init_state)


@pytest.mark.slow
def test_learning_rate_scale_applies_only_to_the_encoder():
    rate = {"optimizer__learning_rate": 1}
    full = compute_changes(create_step(**rate))
    scaled = compute_changes(create_step(**rate, encoder__learning_rate_scale=0.25))
    for path, change in full.items():
        factor = 0.25 if path.startswith("params/encoder") else 1
        np.testing.assert_allclose(scaled[path], factor * change, atol=1e-6)
