"""Optical flow and its oriented maps, on textures whose motion is known."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from temporal_jax.layers import motion_energy

TEXTURE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(32, 32)), 2, mode="wrap")
# The first two and the next two channels of the direction map, then their opposites.
RIGHT, DOWN, LEFT, UP = 0, 1, 4, 5
compute_energy = jax.jit(motion_energy.compute_motion_energy)


def create_clip(velocity, is_moving=np.ones((32, 32), bool)):  # noqa: B008
    shifts = np.arange(9)[:, None] * velocity[::-1]
    moved = [ndimage.shift(TEXTURE, shift, mode="grid-wrap") for shift in shifts]
    return np.where(is_moving, moved, TEXTURE).astype(np.float32)


def create_object_clip(*velocity):
    return create_clip(np.array(velocity), np.pad(np.ones((12, 12), bool), 10))


def test_flow_matches_least_squares():
    clip = create_object_clip(0.4, -0.2)
    dt, frames = np.diff(clip, axis=0), (clip[1:] + clip[:-1]) / 2
    dy, dx = np.gradient(frames, axis=(1, 2))
    dx[:, :, [0, -1]] = dy[:, [0, -1]] = 0
    windows = np.exp(-np.square(np.arange(32) - np.arange(1.5, 32, 4)[:, None]) / 8)
    windows /= windows.sum(1, keepdims=True)
    gradients = np.stack([dx, dy], -1)
    tensors = np.einsum("hy,wx,tyxi,tyxj->thwij", windows, windows, gradients, gradients)
    targets = np.einsum("hy,wx,tyxi,tyx->thwi", windows, windows, gradients, -dt)
    traces = np.trace(tensors, axis1=3, axis2=4)[..., None]
    ridge = 0.015 * traces.mean() + 1e-7
    flow = np.linalg.solve(tensors + ridge * np.eye(2), targets[..., None])[..., 0]
    texture = traces / (traces + 2 * ridge)
    camera = flow.sum((1, 2), keepdims=True) / texture.sum((1, 2), keepdims=True)

    actual, _ = jax.jit(motion_energy.estimate_flow)(clip)
    np.testing.assert_allclose(np.stack(actual, -1), flow - texture * camera, atol=1e-4)
    np.testing.assert_allclose(flow[0, 3:5, 3:5].mean((0, 1)), [0.4, -0.2], atol=0.06)


@pytest.mark.parametrize(
    ("velocity", "channel"),
    [((0.5, 0), RIGHT), ((-0.5, 0), LEFT), ((0, 0.5), DOWN), ((0, -0.5), UP)],
)
def test_strongest_channel_is_the_direction_of_motion(velocity, channel):
    directions, *_ = motion_energy.split_maps(compute_energy(create_object_clip(*velocity)))
    assert directions[:, 1:3, 1:3].mean((0, 1, 2)).argmax() == channel


def test_maps_ignore_brightness_and_contrast():
    clip = create_object_clip(0.5, 0)
    np.testing.assert_allclose(compute_energy(3 * clip + 1), compute_energy(clip), atol=0.02)


def test_camera_motion_is_subtracted():
    flow, _ = jax.jit(motion_energy.estimate_flow)(create_clip(np.array([0.5, 0])))
    assert np.abs(np.stack(flow)).mean() < 0.05


def test_blank_clip_has_no_energy():
    assert not compute_energy(np.zeros((9, 32, 32), np.float32)).any()


@pytest.mark.parametrize("frame_count", [1, 3, 4, 6, 20])
def test_time_steps_weigh_all_frames_equally(frame_count):
    matrix = motion_energy.create_resize_matrix(frame_count, 4, box=True)
    expected = np.repeat(np.eye(frame_count), 4, 0).reshape(4, frame_count, -1).mean(1)
    np.testing.assert_allclose(matrix, expected, atol=1e-6)
