"""The dense layer of the vision transformers."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

KERNEL_INIT = nn.initializers.normal(0.02)


class Dense(nn.Module):
    """`nn.Dense` in the input's dtype, with float32 weights and a faster product on CPUs."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "... c"]) -> Float[Array, "... o"]:
        kernel = self.param("kernel", KERNEL_INIT, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return _multiply(x, kernel.astype(x.dtype)) + bias.astype(x.dtype)


@jax.jit  # Layers of equal shape share one trace.
def _multiply(x: jax.Array, kernel: jax.Array) -> jax.Array:
    if x.dtype != jnp.float32:
        return x @ kernel
    # In the train step, XLA runs the convolution's gradients as scalar loops, 30 times slower.
    convolve = replace_derivative(convolve_pointwise, jnp.matmul)
    return lax.platform_dependent(x, kernel, cpu=convolve, default=jnp.matmul)


def replace_derivative(
    function: Callable[..., jax.Array], equivalent: Callable[..., jax.Array]
) -> Callable[..., jax.Array]:
    """Returns a function that computes `equivalent` when differentiated, and else `function`."""
    wrapped = jax.custom_jvp(lambda *inputs: function(*inputs))
    wrapped.defjvp(functools.partial(jax.jvp, equivalent))
    return wrapped


def convolve_pointwise(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ kernel` for CPUs. XLA runs it with Eigen, about 20% faster than a large `dot`."""
    rows, layout = x.reshape(1, -1, x.shape[-1]), ("NWC", "WIO", "NWC")
    y = lax.conv_general_dilated(rows, kernel[None], (1,), "VALID", dimension_numbers=layout)
    return y.reshape(*x.shape[:-1], -1)
