"""The pre-norm transformer block that every vision transformer uses."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from temporal_jax.layers.attention import compute_attention
from temporal_jax.layers.dense import Dense
from temporal_jax.layers.position_embeddings import RotaryEmbedding


class TransformerBlock(nn.Module):
    """Self-attention and an MLP, each around a shortcut. It computes in the input's dtype.

    Attributes:
        layer_scale: Multiplies each branch by a learned vector (Touvron and others, 2021).
    """

    head_count: int
    mlp_size: int
    norm_epsilon: float
    layer_scale: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "b n f"], rotary: RotaryEmbedding | None = None
    ) -> Float[Array, "b n f"]:
        feature_count = x.shape[-1]

        def apply_scale(name: str, y: jax.Array) -> jax.Array:
            if not self.layer_scale:
                return y
            return y * self.param(name, nn.initializers.ones, (feature_count,)).astype(y.dtype)

        y = apply_layer_norm("attention_norm", x, self.norm_epsilon)
        y = Dense(3 * feature_count, name="attention_qkv")(y)
        query, key, value = jnp.split(y.reshape(*x.shape[:2], 3 * self.head_count, -1), 3, 2)
        if rotary is not None:
            query, key = rotary.rotate(query), rotary.rotate(key)
        y = compute_attention(query, key, value).reshape(x.shape)
        x += apply_scale("attention_scale", Dense(feature_count, name="attention_output")(y))

        y = apply_layer_norm("mlp_norm", x, self.norm_epsilon)
        y = apply_gelu(Dense(self.mlp_size, name="mlp_hidden")(y))
        return x + apply_scale("mlp_scale", Dense(feature_count, name="mlp_output")(y))


def apply_layer_norm(name: str, x: jax.Array, epsilon: float) -> jax.Array:
    """Adds a layer normalization to the current module, and applies it."""
    return nn.LayerNorm(epsilon, x.dtype, use_fast_variance=False, name=name)(x)


def apply_gelu(x: jax.Array) -> jax.Array:
    """The exact GELU. `jax.nn.gelu` computes it from `erfc`, which is slower than `erf`."""
    y = x.astype(jnp.float32)
    return (0.5 * y * (1 + jax.lax.erf(y * 0.5**0.5))).astype(x.dtype)
