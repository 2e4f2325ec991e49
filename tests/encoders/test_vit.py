import jax
import jax.numpy as jnp
import numpy as np
import pytest

from data_pipelines.errors import UserError
from temporal_jax.encoders import create_encoder
from tests.helpers import small_configs

NAMES = ["dinov2", "vjepa2"]
SIZES = {"hidden_size": 24, "head_count": 2, "block_count": 2, "patch_size": 4}
CLIPS = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 8, 8, 3), np.uint8)
KEYS = jax.random.split(jax.random.key(0), len(CLIPS))


def create_vit(name, **values):
    encoder = create_encoder(name, **SIZES, **values)
    return encoder, small_configs.create_random_variables(encoder, CLIPS)


def compute_gradient(name, **values):
    encoder, variables = create_vit(name, **values)

    def compute_loss(variables):
        return jnp.sin(encoder.apply_training(variables, CLIPS, KEYS)[0].pooled).sum()

    return jax.jit(jax.grad(compute_loss))(variables), variables, jax.jit(compute_loss)


@pytest.mark.parametrize("name", NAMES)
def test_training_equals_inference(name):
    encoder, variables = create_vit(name)
    output, _ = jax.jit(encoder.apply_training)(variables, CLIPS, KEYS)
    for actual, expected in zip(output, jax.jit(encoder.apply)(variables, CLIPS), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("remat", [False, True])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_gradient_equals_finite_differences(name, remat):
    gradient, variables, compute_loss = compute_gradient(name, remat=remat)
    direction = small_configs.create_random_arrays(variables, seed=1)
    before, after = (
        compute_loss(jax.tree.map(lambda x, d, step=step: x + step * d, variables, direction))
        for step in (-1e-3, 1e-3)
    )
    slope = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(direction)))
    assert slope == pytest.approx(float(after - before) / 2e-3, rel=0.01)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_bfloat16_gradient_approximates_float32(name):
    half, full = (
        np.concatenate(jax.tree.leaves(compute_gradient(name, dtype=dtype)[0]), axis=None)
        for dtype in ("bfloat16", "float32")
    )
    assert half.dtype == np.float32
    assert 1e-4 < np.linalg.norm(half - full) / np.linalg.norm(full) < 0.05


@pytest.mark.parametrize("name", NAMES)
def test_size_must_be_a_multiple_of_the_patch(name):
    with pytest.raises(UserError, match=r"clip\.size=10 .*patch_size=4, such as 8 or 12"):
        create_encoder(name, **SIZES).get_output_shapes((2, 10, 10, 3))


@pytest.mark.parametrize(("name", "head_count"), [("dinov2", 5), ("vjepa2", 5), ("vjepa2", 8)])
def test_invalid_head_count_raises(name, head_count):
    with pytest.raises(UserError, match=f"head_count={head_count}"):
        small_configs.create_config(
            encoder__name=name,
            encoder__width=1.0,
            encoder__hidden_size=24,
            encoder__head_count=head_count,
        )
