"""A procedural substitute for the paper's fish, whose models were never published.

Fifteen textured 3D models move, rotate in depth, tilt and scale, for 2,000 frames of 48x48 each.
"""

import functools
import itertools
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from data_pipelines.scenes.sequences import Track

_FRAME_COUNT, _FRAME_SIZE = 2000, 48
_VIEW_COUNT, _SPRITE_SIZE = 120, 48
_LIGHT = np.array([-0.3, -0.5, 0.81])
# The bounds of x, y, turn, tilt and length, and how much each typically changes in a frame.
_LOW, _HIGH = np.array([[0.3, 0.7], [0.3, 0.7], [0, 2 * np.pi], [-0.4, 0.4], [0.45, 0.75]]).T
_SPEED = np.array([0.02, 0.02, 0.1, 0.03, 0.008])
_MOMENTUM = 0.95


class _Ellipsoid(NamedTuple):
    """A body part. The head points along x, y is down, and the fish spans -1 to 1."""

    center: tuple[float, float, float]
    radii: tuple[float, float, float]


# Body height, body width, tail height, back-fin height.
_BODY_SHAPES = (
    (0.22, 0.16, 0.25, 0.10),
    (0.34, 0.20, 0.40, 0.12),
    (0.50, 0.14, 0.22, 0.20),
    (0.40, 0.34, 0.18, 0.06),
    (0.28, 0.14, 0.30, 0.34),
)
_TEXTURES = (
    lambda x, y: np.sin(13 * x),
    lambda x, y: np.cos(13 * y),
    lambda x, y: 2 * np.sin(9 * x) * np.sin(9 * y + 0.8),
)


def generate_tracks(rng: np.random.Generator) -> list[Track]:
    """Returns a track for each model. The models are the same for every seed."""
    result = []
    for sprites in _render_sprites():
        x, y, turn, tilt, length = _sample_trajectory(rng).T
        views = (turn / (2 * np.pi) * _VIEW_COUNT).round().astype(int) % _VIEW_COUNT
        axis = length * _FRAME_SIZE / _SPRITE_SIZE * np.exp(1j * tilt)
        shift = _FRAME_SIZE * (x + 1j * y) - (0.5 + 0.5j) - axis * (_SPRITE_SIZE - 1) * (0.5 + 0.5j)
        placements = np.array(
            [[axis.real, -axis.imag, shift.real], [axis.imag, axis.real, shift.imag]]
        ).transpose(2, 0, 1)
        frames = [
            cv2.warpAffine(sprites[view], placement.copy(), (_FRAME_SIZE, _FRAME_SIZE))
            for view, placement in zip(views, placements, strict=True)
        ]
        turn = 2 * np.pi * views / _VIEW_COUNT
        pose = np.stack([np.cos(turn), np.sin(turn), tilt, length], 1)
        result.append(Track(np.stack(frames), np.stack([x, y], 1), pose))
    return result


def _sample_trajectory(rng: np.random.Generator) -> Float[np.ndarray, "frames 5"]:
    """A random walk with momentum. The rotation wraps, and the rest reflects at its bounds."""
    impulses = rng.normal(size=(_FRAME_COUNT, len(_SPEED))) * _SPEED
    velocities = itertools.accumulate(
        impulses,
        lambda velocity, impulse: _MOMENTUM * velocity + np.sqrt(1 - _MOMENTUM**2) * impulse,
    )
    span = _HIGH - _LOW
    unbounded = rng.uniform(0, span) + np.cumsum(list(velocities), 0)
    state = _HIGH - np.abs(unbounded % (2 * span) - span)
    state[:, 2] = unbounded[:, 2]
    return state


@functools.cache
def _render_sprites() -> UInt8[np.ndarray, "models views side side"]:
    """Ray-casts every model from every angle, in parallel projection."""
    turn = 2 * np.pi * np.arange(_VIEW_COUNT)[:, None, None] / _VIEW_COUNT
    v, u = np.meshgrid(*[(np.arange(_SPRITE_SIZE) + 0.5) * 2 / _SPRITE_SIZE - 1] * 2, indexing="ij")
    cos, sin, zero = np.cos(turn), np.sin(turn), np.zeros_like(turn)
    right, down, out = np.array(
        [[cos, zero, -sin], [zero, zero + 1, zero], [sin, zero, cos]], np.float32
    )
    location, light = u * right + v * down, np.tensordot(_LIGHT, np.stack([right, down, out]), 1)
    sprites = []
    for height, width, tail, fin in _BODY_SHAPES:
        parts = [
            _Ellipsoid((0.2, 0, 0), (0.75, height, width)),
            _Ellipsoid((-0.72, 0, 0), (0.24, tail, 0.05)),
            _Ellipsoid((0.1, -0.8 * height, 0), (0.35, fin + 0.2 * height, 0.05)),
        ]
        intersections = [_intersect_rays(part, location, out, light) for part in parts]
        depth, shade = (np.stack(field) for field in zip(*intersections, strict=True))
        front = depth.argmax(0)
        x, y, _ = location + np.maximum(depth.max(0), -1) * out
        shading = np.take_along_axis(shade, front[None], 0)[0] * np.isfinite(depth.max(0))
        for texture in _TEXTURES:
            albedo = np.where(front == 0, 0.65 + 0.35 * np.tanh(3 * texture(x, y)), 0.7)
            views = (255 * albedo * shading).astype(np.uint8)
            sprites.append([cv2.GaussianBlur(view, (3, 3), 0.6) for view in views])
    return np.array(sprites)


def _intersect_rays(
    part: _Ellipsoid, location: np.ndarray, out: np.ndarray, light: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the depth at which each ray intersects `part`, or -inf, and the shading there."""
    center, radii = np.array(part)[..., None, None, None]
    start, direction = (location - center) / radii, out / radii
    a, b, c = (direction**2).sum(0), (start * direction).sum(0), (start**2).sum(0) - 1
    discriminant = b**2 - a * c
    depth = (np.sqrt(np.maximum(discriminant, 0)) - b) / a
    normal = (start + depth * direction) / radii
    facing = (normal * light).sum(0) / np.linalg.norm(normal, axis=0)
    return np.where(discriminant > 0, depth, -np.inf), 0.4 + 0.6 * np.clip(facing, 0, 1)
