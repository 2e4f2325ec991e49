"""One gradient product for a dense layer that is applied many times.

With autodiff, each call produces a kernel-sized gradient, and XLA stores them all before adding
them. Here each call returns its input and its output's cotangent as the cotangents of two
placeholder arrays (`Slots`), and one product over all calls gives the sum.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Slots = tuple[jax.Array, jax.Array]


def create_shared_product(
    kernel: Float[Array, "d o"], rows: int, groups: int
) -> Callable[..., jax.Array]:
    """Returns a `dot_general` for `[rows, g, d]` inputs, whose `g` sum to at most `groups`."""
    unused = _create_slots(rows, groups, kernel)

    def dot_general(x: jax.Array, *_: Any, **__: Any) -> jax.Array:
        nonlocal unused
        sizes = x.shape[1], unused[0].shape[1] - x.shape[1]
        slots, unused = zip(*(lax.split(array, sizes, 1) for array in unused), strict=True)
        return _apply_kernel(x, lax.stop_gradient(kernel), slots)

    return dot_general


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _create_slots(rows: int, groups: int, kernel: jax.Array) -> Slots:
    inputs, outputs = (jnp.zeros_like(kernel, shape=(rows, groups, n)) for n in kernel.shape)
    return inputs, outputs


_create_slots.defvjp(
    lambda *arguments: (_create_slots(*arguments), None),
    lambda rows, groups, _, slots: (jnp.einsum("bgd,bgo->do", *slots),),
)


@jax.custom_vjp
def _apply_kernel(x: jax.Array, kernel: jax.Array, slots: Slots) -> jax.Array:
    return x @ kernel


_apply_kernel.defvjp(
    lambda x, kernel, slots: (x @ kernel, (x, kernel)),
    lambda residuals, dy: (jnp.einsum("bgo,do->bgd", dy, residuals[1]), None, (residuals[0], dy)),
)
