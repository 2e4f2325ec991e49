"""The prediction and cycle losses over real clips, compared with loops."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import softmax

from temporal_jax.losses.routed_cycle import compute_prediction_loss, compute_routed_cycle_loss

CLIPS = list(itertools.product(range(3), range(3)))
RNG = np.random.default_rng(0)
Z, FORWARD, BACKWARD = (RNG.normal(size=(3, n, 4)).astype(np.float32) for n in (3, 2, 2))


def compute_hop_probabilities(source, direction, candidates):
    video, time = source
    prediction = FORWARD[video, time] if direction > 0 else BACKWARD[video, time - 1]
    candidates = [clip for clip in candidates if clip != source]
    probabilities = softmax([prediction @ Z[clip] / 0.5 for clip in candidates])
    return dict(zip(candidates, probabilities, strict=True))


def list_sources(direction):
    return [(video, time) for video, time in CLIPS if 0 <= time + direction < 3]


def test_prediction_loss_matches_loops():
    probabilities = [
        compute_hop_probabilities((video, time), direction, CLIPS)[video, time + direction]
        for direction in (1, -1)
        for video, time in list_sources(direction)
    ]
    actual = jax.jit(compute_prediction_loss)(Z, FORWARD, BACKWARD, 0.5)
    assert actual == pytest.approx(-np.log(probabilities).mean(), rel=1e-5)


def test_cycle_loss_matches_loops():
    probabilities = [
        sum(
            outward * compute_hop_probabilities(clip, -direction, list_sources(direction))[start]
            for clip, outward in compute_hop_probabilities(
                start, direction, list_sources(-direction)
            ).items()
        )
        for direction in (1, -1)
        for start in list_sources(direction)
    ]
    actual, gradients = jax.jit(jax.value_and_grad(compute_routed_cycle_loss, (0, 1, 2)))(
        Z, FORWARD, BACKWARD, 0.5
    )
    assert actual == pytest.approx(-np.log(probabilities).mean(), rel=1e-5)
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients)


def test_cycle_loss_is_lower_for_true_predictions_than_for_identities():
    z = np.eye(9, dtype=np.float32).reshape(3, 3, 9)
    loss = jax.jit(compute_routed_cycle_loss)
    assert loss(z, z[:, 1:], z[:, :2], 0.1) < 0.01 < 1 < loss(z, z[:, :2], z[:, 1:], 0.1)
