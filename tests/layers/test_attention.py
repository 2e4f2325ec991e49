import jax
import jax.numpy as jnp
import numpy as np
import pytest

from temporal_jax.layers.attention import compute_attention

# One chunk, and two chunks with a remainder.
TOKEN_COUNTS = [7, 1030]


def create_inputs(token_count, *batch_shape):
    return tuple(
        np.random.default_rng(0).standard_normal((3, *batch_shape, token_count, 3, 8), "f")
    )


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("token_count", TOKEN_COUNTS)
def test_attention_equals_jax(token_count, scale):
    query, key, value = create_inputs(token_count, 2)
    expected = jax.jit(jax.nn.dot_product_attention)(scale * query, key, value)
    actual = compute_attention(scale * query, key, value)
    np.testing.assert_allclose(actual, expected, atol=3e-6 * scale)


@pytest.mark.parametrize("token_count", TOKEN_COUNTS)
def test_bfloat16_approximates_float32(token_count):
    inputs = create_inputs(token_count, 2)
    output = compute_attention(*(x.astype(jnp.bfloat16) for x in inputs))
    assert output.dtype == jnp.bfloat16
    np.testing.assert_allclose(np.float32(output), compute_attention(*inputs), atol=0.03)


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "gradient"])
def test_chunked_attention_equals_jax_under_vmap(transform):
    def apply_transformed(attend):
        def compute_loss(inputs):
            return jnp.square(jax.vmap(jax.checkpoint(attend))(*inputs)).sum()

        return jax.jit(transform(compute_loss))(create_inputs(600, 2, 1))

    actual, expected = map(apply_transformed, (compute_attention, jax.nn.dot_product_attention))
    np.testing.assert_allclose(np.array(actual), np.array(expected), rtol=1e-4, atol=1e-5)


def test_memory_does_not_hold_all_logits():
    inputs = create_inputs(token_count := 4096, 1)
    memory = compute_attention.lower(*inputs).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * token_count**2 / 2
