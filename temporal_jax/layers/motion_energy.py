"""Maps of oriented motion and edges, from Lucas and Kanade's optical flow. It has no parameters."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

STEP_COUNT = 4
# The channels of the three maps: flow directions, flow gradients and edge orientations.
CHANNEL_COUNTS = (8, 8, 4)
# Flow is estimated for cells of this many pixels a side, and the maps pool 2x2 cells.
_CELL_SIZE = 4
MAP_STRIDE = 2 * _CELL_SIZE
# A fraction of the clip's mean squared gradient. It shrinks the flow of cells without texture.
_RIDGE = 0.015
# Bounds the gain that a clip without motion gets, in pixels per frame.
_MIN_ENERGY = 1e-4

# The determinant of a structure tensor is a small difference, which bfloat16 products would lose.
_multiply = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)


def compute_motion_energy(gray: Float[Array, "t size size"]) -> Float[Array, "4 h w 20"]:
    """Returns a clip's three maps, each with a mean of 1, at `STEP_COUNT` times.

    They do not depend on brightness or contrast, and barely on a translation of the camera.
    """
    flow, edges = estimate_flow(gray)
    horizontal, vertical = flow
    diagonals = (horizontal + vertical) / 2**0.5, (horizontal - vertical) / 2**0.5
    boundaries = (jnp.gradient(component, axis=(2, 1)) for component in flow)
    maps = [
        _rectify_vectors(*flow, *diagonals),
        jnp.concatenate([_rectify_vectors(*gradients) for gradients in boundaries]),
        _rectify_vectors(*edges),
    ]
    frame_count, cell_count, _ = horizontal.shape
    time = create_resize_matrix(frame_count, STEP_COUNT, box=True)
    space = create_resize_matrix(cell_count, cell_count // 2)
    pooled = _multiply(
        jnp.moveaxis(resample_images(jnp.concatenate(maps), space, space), 1, -1), time.T
    )
    pooled = pooled.transpose(3, 1, 2, 0)
    return jnp.concatenate([x / (x.mean() + _MIN_ENERGY) for x in split_maps(pooled)], -1)


def split_maps(energy: Float[Array, "... 20"]) -> list[jax.Array]:
    return jnp.split(energy, np.cumsum(CHANNEL_COUNTS[:-1]), -1)


def estimate_flow(
    gray: Float[Array, "t size size"],
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    """Returns two vector fields over the `[t - 1, size / 4, size / 4]` cells.

    Returns:
        The flow to the right and downward in pixels per frame, minus the camera's; and the cosine
        and sine of twice the edge orientation, scaled by its coherence.
    """
    dt, (dx, dy) = gray[1:] - gray[:-1], _compute_gradients((gray[1:] + gray[:-1]) / 2)
    window = _create_window_matrix(gray.shape[-1])
    products = dx * dx, dy * dy, dx * dy, dx * dt, dy * dt
    xx, yy, xy, xt, yt = (resample_images(product, window, window) for product in products)
    ridge = _RIDGE * (xx + yy).mean() + 1e-7
    a, b = xx + ridge, yy + ridge
    determinant, texture = a * b - xy * xy, (xx + yy) / (a + b)

    def subtract_camera(flow: jax.Array) -> jax.Array:
        total, weight = (x.sum((1, 2), keepdims=True) for x in (flow, texture))
        return flow - texture * total / (weight + 1e-6)

    horizontal, vertical = (xy * yt - b * xt) / determinant, (xy * xt - a * yt) / determinant
    edges = (xx - yy) / (a + b), 2 * xy / (a + b)
    return (subtract_camera(horizontal), subtract_camera(vertical)), edges


def resample_images(
    x: Float[Array, "... y x"], rows: Float[np.ndarray, "h y"], columns: Float[np.ndarray, "w x"]
) -> Float[Array, "... h w"]:
    """Applies a matrix along each axis. On a CPU, the `einsum` takes five times as long."""
    return _multiply(_multiply(x, columns.T).mT, rows.T).mT


def create_resize_matrix(
    input_size: int, output_size: int, box: bool = False
) -> Float[np.ndarray, "output input"]:
    """Returns antialiased linear interpolation or, with `box`, the average over each interval."""
    scale = input_size / output_size
    centers = (np.arange(output_size)[:, None] + 0.5) * scale - 0.5
    distances = np.abs(centers - np.arange(input_size))
    weights = (
        np.minimum((scale + 1) / 2 - distances, min(scale, 1))
        if box
        else 1 - distances / max(scale, 1)
    ).clip(0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _create_window_matrix(size: int) -> Float[np.ndarray, "cells size"]:
    """Returns a Gaussian window around the center of each cell."""
    centers = np.arange(0, size, _CELL_SIZE)[:, None] + (_CELL_SIZE - 1) / 2
    weights = np.exp(-2 * np.square((np.arange(size) - centers) / _CELL_SIZE))
    weights[weights < 1e-6] = 0  # Denormals would slow the product.
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _compute_gradients(x: Float[Array, "t h w"]) -> tuple[jax.Array, jax.Array]:
    """Returns central differences along width and height, which are 0 at a border."""
    return (
        jnp.pad(x[:, :, 2:] - x[:, :, :-2], [(0, 0), (0, 0), (1, 1)]) / 2,
        jnp.pad(x[:, 2:] - x[:, :-2], [(0, 0), (1, 1), (0, 0)]) / 2,
    )


def _rectify_vectors(*projections: Float[Array, "t h w"]) -> Float[Array, "directions t h w"]:
    """Returns a vector's length times cos⁴ of its angle to each direction, or 0 beyond 90°.

    The first two `projections` are its coordinates. Each gives a direction and the opposite one.
    """
    square = jnp.square(projections[0]) + jnp.square(projections[1]) + 1e-8
    signed = jnp.stack([*projections, *(-projection for projection in projections)])
    return jnp.square(jnp.square(jnp.maximum(signed, 0))) / (square * jnp.sqrt(square))
