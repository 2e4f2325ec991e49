"""3D convolution as matrix products, for XLA's CPU backend.

XLA multiplies matrices several times faster than it convolves. So each axis is either gathered into
the channels or transformed, as a `Plan` specifies, in chunks that stay in cache.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from temporal_jax.layers.convolution import patches
from temporal_jax.layers.convolution.cpu_planner import Plan

_HEIGHT = 1
_read_slice = functools.partial(lax.dynamic_slice, allow_negative_indices=False)
_write_slice = functools.partial(lax.dynamic_update_slice, allow_negative_indices=False)


def convolve(x: jax.Array, kernel: jax.Array, plan: Plan) -> jax.Array:
    """Convolves `[clips, T, H, W, C]` with a `[kt, kh, kw, C, O]` kernel, in at least float32."""
    dtype = jnp.promote_types(x.dtype, jnp.float32)
    # Under `shard_map`, a custom VJP needs inputs that vary over the same devices.
    kernel = kernel + jnp.zeros_like(x, shape=())
    return _convolve_all(plan, x.astype(dtype), kernel.astype(dtype)).astype(x.dtype)


def _transform_kernel(kernel: jax.Array, plan: Plan) -> jax.Array:
    """Returns the kernel as `[terms, depth, O]`."""
    kernel = kernel[*(slice(a.active_taps.start, a.active_taps.stop) for a in plan.axes)]
    for index, _, transform in reversed(plan.transforms):
        parts = [jnp.expand_dims(part, index - 1) for part in jnp.unstack(kernel, axis=index - 1)]
        kernel = _mix_parts(transform.kernel, parts, 0)
    return kernel.reshape(plan.product_shape[0], -1, plan.features)


def _convolve_chunk(plan: Plan, x: jax.Array, weights: jax.Array) -> jax.Array:
    """Convolves a padded chunk. Each transform temporarily adds a leading axis of terms."""
    for index, axis, transform in reversed(plan.transforms):
        if axis.is_fourier:
            x = jnp.expand_dims(_apply_matrix(transform.data, jnp.moveaxis(x, index, 0)), index)
        else:
            taps = patches.extract_taps(x, index, axis.window, axis.step)
            x = _mix_parts(transform.data, taps, 0)
    gathered = [(1, 1) if axis.transform else (axis.window, axis.step) for axis in plan.axes]
    x = patches.extract_patches(x, *zip(*gathered, strict=True))
    if plan.transforms:
        y = x.reshape(len(weights), -1, x.shape[-1]) @ weights
    else:
        y = x.reshape(-1, x.shape[-1]) @ weights[0]
    y = y.reshape(*x.shape[:-1], -1)
    for index, axis, transform in plan.transforms:
        if axis.is_fourier:
            y = jnp.moveaxis(_apply_matrix(transform.output.T, y), 0, index)
        else:
            y = _mix_parts(transform.output.T, jnp.unstack(y), index)
        y = lax.collapse(y, y.ndim + index - 1, y.ndim + index + 1)
    return y


def _mix_parts(matrix: np.ndarray, parts: Sequence[jax.Array], axis: int) -> jax.Array:
    """Stacks a weighted sum of `parts` for each row of `matrix`."""
    rows = (zip(row, parts, strict=True) for row in matrix.tolist())
    terms = ([part if c == 1 else c * part for c, part in row if c] for row in rows)
    return jnp.stack([functools.reduce(lax.add, row) for row in terms], axis)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply_matrix(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """Multiplies the first axis by a constant `matrix`. Autodiff would transpose `x`."""
    return (jnp.asarray(matrix, x.dtype) @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


_apply_matrix.defvjp(
    lambda matrix, x: (_apply_matrix(matrix, x), None),
    lambda matrix, _, cotangent: (_apply_matrix(matrix.T, cotangent),),
)


def _prepare_operands(plan: Plan, x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the padded input and the transformed kernel."""
    padding = [(a.padding_before, a.padding_after, 0) for a in plan.axes]
    padded = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *padding, (0, 0, 0)])
    return padded, _transform_kernel(kernel, plan)


def _reduce_chunks[T](plan: Plan, update_carry: Callable[[T, tuple, tuple], T], start: T) -> T:
    """Calls `update_carry(carry, input_start, output_start)` for each chunk, in a `fori_loop`."""
    (clips, rows), height = plan.chunk, plan.axes[_HEIGHT]
    row_chunk_count = height.tile_count // rows

    def visit_chunk(index: jax.Array, carry: T) -> T:
        clip, row = index // row_chunk_count * clips, index % row_chunk_count * rows
        source, target = ((clip, 0, row * size, 0, 0) for size in (height.step, height.tile))
        return update_carry(carry, source, target)

    return lax.fori_loop(0, plan.clips // clips * row_chunk_count, visit_chunk, start)


def _get_chunk_shapes(plan: Plan, clips: int, rows: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the shapes of a chunk's padded input and of its output, in complete tiles."""
    axes = [(a, rows if i == _HEIGHT else a.tile_count) for i, a in enumerate(plan.axes)]
    return (
        (clips, *(a.get_input_length(tile_count) for a, tile_count in axes), plan.channels),
        (clips, *(a.tile * tile_count for a, tile_count in axes), plan.features),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve_all(plan: Plan, x: jax.Array, kernel: jax.Array) -> jax.Array:
    x, weights = _prepare_operands(plan, x, kernel)
    in_shape, _ = _get_chunk_shapes(plan, *plan.chunk)

    def update_carry(y: jax.Array, source: tuple, target: tuple) -> jax.Array:
        chunk = _read_slice(x, source, in_shape)
        return _write_slice(y, _convolve_chunk(plan, chunk, weights), target)

    if in_shape == x.shape:
        y = _convolve_chunk(plan, x, weights)
    else:
        _, full_shape = _get_chunk_shapes(plan, plan.clips, plan.axes[_HEIGHT].tile_count)
        y = _reduce_chunks(plan, update_carry, jnp.zeros_like(x, shape=full_shape))
    return y[:, *(slice(axis.output_count) for axis in plan.axes)]


def _compute_gradients(plan: Plan, inputs: tuple, dy: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Recomputes the padded input, the weights and the patches, which are too large to store."""
    if not plan.is_pointwise:
        # Defeats CSE, which would store the forward pass's values even behind a barrier.
        zero = 0 * dy[(0,) * dy.ndim]
        inputs = inputs[0] + zero, inputs[1] + zero if plan.transforms else inputs[1]
    (x, weights), pullback = jax.vjp(functools.partial(_prepare_operands, plan), *inputs)
    in_shape, out_shape = _get_chunk_shapes(plan, *plan.chunk)
    convolve_chunk = functools.partial(_convolve_chunk, plan)
    padding = [(0, a.tile_count * a.tile - a.output_count) for a in plan.axes]
    dy = jnp.pad(dy, [(0, 0), *padding, (0, 0)])

    def update_carry(sums: tuple, source: tuple, target: tuple) -> tuple:
        _, chunk_pullback = jax.vjp(convolve_chunk, _read_slice(x, source, in_shape), weights)
        dx, dw = chunk_pullback(_read_slice(dy, target, out_shape))
        if in_shape[2] < x.shape[2]:  # Adjacent chunks overlap in height.
            dx += _read_slice(sums[0], source, in_shape)
        return _write_slice(sums[0], dx, source), sums[1] + dw

    if in_shape == x.shape:
        return pullback(jax.vjp(convolve_chunk, x, weights)[1](dy))
    zeros = jnp.zeros_like(x), jnp.zeros_like(weights)
    return pullback(_reduce_chunks(plan, update_carry, zeros))


_convolve_all.defvjp(
    lambda plan, *inputs: (_convolve_all(plan, *inputs), inputs), _compute_gradients
)
