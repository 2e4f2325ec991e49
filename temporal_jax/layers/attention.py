"""Scaled dot-product attention, in the fastest form for each platform."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from temporal_jax.layers.dense import convolve_pointwise, replace_derivative

_QUERY_CHUNK_SIZE = 512
_CUDNN_MAX_HEAD_SIZE = 128
_CUDNN_MIN_COMPUTE_CAPABILITY = 8.0


@jax.jit  # The blocks share one trace.
def compute_attention(
    query: Float[Array, "b n heads d"],
    key: Float[Array, "b n heads d"],
    value: Float[Array, "b n heads d"],
) -> Float[Array, "b n heads d"]:
    lowerings: dict[str, Callable[..., jax.Array]] = {}
    if query.shape[1] > _QUERY_CHUNK_SIZE:
        lowerings["cpu"] = _compute_chunked_attention
    if _supports_cudnn(query):
        cudnn = functools.partial(jax.nn.dot_product_attention, implementation="cudnn")
        # JAX has no cuDNN gradient for an odd token count.
        lowerings["cuda"] = _use_portable_gradient(cudnn) if query.shape[1] % 2 else cudnn
    if not lowerings:
        return _compute_portable_attention(query, key, value)
    return lax.platform_dependent(
        query, key, value, default=_compute_portable_attention, **lowerings
    )


def _compute_portable_attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """On a CPU, XLA fuses this form into one kernel, unlike `jax.nn.dot_product_attention`."""
    query, key, value = (x.swapaxes(1, 2) for x in (query / math.sqrt(query.shape[-1]), key, value))
    logits = jnp.matmul(query, key.mT, preferred_element_type=jnp.float32)
    weights = jnp.exp(logits - lax.stop_gradient(logits.max(-1, keepdims=True)))
    total = jnp.matmul(weights.astype(value.dtype), value, preferred_element_type=jnp.float32)
    return (total / weights.sum(-1, keepdims=True)).astype(value.dtype).swapaxes(1, 2)


def _use_portable_gradient(attend: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    return replace_derivative(attend, _compute_portable_attention)


@_use_portable_gradient
@jax.custom_batching.sequential_vmap  # A batch of kernels would be a slow grouped convolution.
def _compute_chunked_attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Computes the logits of one head and one chunk of queries at a time, which fit in cache."""

    def attend_head(head: list[jax.Array]) -> jax.Array:
        queries, keys, values = head

        def attend_query(query: jax.Array) -> jax.Array:
            logits = convolve_pointwise(query, keys)
            weights = jnp.exp(logits - logits.max())
            return convolve_pointwise(weights, values) / weights.sum()

        keys = keys.T / math.sqrt(keys.shape[-1])
        return lax.map(attend_query, queries, batch_size=_QUERY_CHUNK_SIZE)

    heads = [x.swapaxes(1, 2).astype(jnp.float32) for x in (query, key, value)]
    output = lax.map(attend_head, [lax.collapse(x, 0, 2) for x in heads])
    return output.reshape(heads[0].shape).swapaxes(1, 2).astype(value.dtype)


def _supports_cudnn(query: jax.Array) -> bool:
    """JAX checks cuDNN's requirements while tracing, even in a branch for another platform."""
    head_size = query.shape[-1]
    if query.dtype != jnp.bfloat16 or head_size % 8 or head_size > _CUDNN_MAX_HEAD_SIZE:
        return False
    if jax.export.is_symbolic_dim(query.shape[0]):
        return False
    device = jax.local_devices()[0]
    is_cuda = "cuda" in device.client.platform_version.lower()
    return is_cuda and float(device.compute_capability) >= _CUDNN_MIN_COMPUTE_CAPABILITY
