import jax
import numpy as np
import pytest

from temporal_jax.optimizer import OptimizerConfig


def test_warmup_is_linear():
    config = OptimizerConfig("sgd", 2.0, 0.9, 0, "constant", 3)
    assert [config.compute_learning_rate(step, 100) for step in (0, 1, 3, 99)] == [0.5, 1, 2, 2]


def test_cosine_schedule_decays_to_zero():
    config = OptimizerConfig("sgd", 2.0, 0.9, 0, "cosine", 3)
    actual = [config.compute_learning_rate(step, 100) for step in (50, 100)]
    assert actual == pytest.approx([1, 0], abs=1e-6)


def test_cosine_schedule_ends_at_final_ratio():
    config = OptimizerConfig("sgd", 2.0, 0.9, 0, "cosine", 0, final_learning_rate_ratio=0.1)
    actual = [config.compute_learning_rate(step, 100) for step in (0, 50, 100)]
    assert actual == pytest.approx([2, 1.1, 0.2])


def test_lars_scales_only_kernels():
    params = {"kernel": np.full((2, 2), 3, "f"), "bias": np.ones(2, "f")}
    gradients = jax.tree.map(lambda param: np.full_like(param, 7), params)
    lars = OptimizerConfig("lars", 1.0, 0.9, 0.5, "constant", 0).create_transformation()
    updates, _ = jax.jit(lambda: lars.update(gradients, lars.init(params), params))()
    # Nesterov's first step is 1 + momentum times the gradient.
    np.testing.assert_allclose(updates["kernel"], 1.9 * 0.001 * 3, 1e-5)
    np.testing.assert_allclose(updates["bias"], 1.9 * 7, 1e-5)


@pytest.mark.parametrize(
    ("name", "reference_batch", "expected"),
    [("sgd", 64, 0.25), ("lars", 64, 0.25), ("adamw", 64, 0.5), ("sgd", 0, 1), ("adamw", 0, 1)],
)
def test_learning_rate_scales_with_batch_size(name, reference_batch, expected):
    config = OptimizerConfig(name, 1.0, 0.9, 0, "constant", 0, reference_batch)
    assert config.scale_to_batch_size(16).learning_rate == expected
