"""The video methods other than CEP, compared with NumPy implementations."""

import itertools

import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit

from temporal_jax.methods import Bank, prp
from tests.methods.references import (
    CONTEXT,
    apply_batch_norm,
    apply_dense,
    apply_mlp,
    compute_cross_entropy,
    compute_feature_maps,
    compute_outcome,
    create_loss_inputs,
    l2_normalize,
)


def compute_features(method, weights, clips):
    """Returns `[group, batch, features]`."""
    return compute_feature_maps(method, weights, clips).mean((2, 3, 4)).swapaxes(0, 1)


def test_dpc_matches_numpy():
    method, weights, *arguments, batch = create_loss_inputs("dpc", dpc__dropout=0)
    params = weights.params["forecaster"]
    z = compute_feature_maps(method, weights, batch.clips).mean(2)

    def apply_gru(x, state):
        reset, update = (
            expit(apply_dense(params[gate], np.r_[x, state])) for gate in ("reset", "update")
        )
        return (1 - update) * state + update * np.tanh(
            apply_dense(params["candidate"], np.r_[x, reset * state])
        )

    future, losses = z[:, 2:], []
    for video, y, x in np.ndindex(8, 2, 2):
        state = apply_gru(z[video, 1, y, x], apply_gru(z[video, 0, y, x], np.zeros(6)))
        for step in range(2):
            prediction = apply_dense(
                params["out"], np.maximum(apply_dense(params["hidden"], state), 0)
            )
            losses.append(compute_cross_entropy(future @ prediction, (video, step, y, x)))
            state = apply_gru(np.maximum(prediction, 0), state)
    assert compute_outcome(method, weights, *arguments, batch).loss == pytest.approx(
        np.mean(losses), 1e-3
    )


def apply_conv_unit(params, x):
    padded, (_, t, h, w, _) = np.pad(x, [(0, 0), *[(1, 1)] * 3, (0, 0)]), x.shape
    kernel = params["conv"]["kernel"]
    y = sum(
        padded[:, i : i + t, j : j + h, k : k + w] @ kernel[i, j, k]
        for i, j, k in np.ndindex(3, 3, 3)
    )
    return np.maximum(apply_batch_norm(params["norm"], y), 0)


def compute_motion_weights(frames, stride):
    chunk_size, result = max(1, len(frames) // stride), []
    for chunk in frames.reshape(-1, chunk_size, *frames.shape[1:]):
        samples = chunk[[round(third * (chunk_size - 1) / 3) for third in range(4)]]
        motion = np.mean([(b - a) ** 2 for a, b in itertools.pairwise(samples)], 0)
        patches = np.array(
            [[motion[y : y + 4, x : x + 4].mean((0, 1)) for x in range(13)] for y in range(13)]
        )
        value_range = np.ptp(patches, (0, 1))
        scaled = (
            0.8 + 1.2 * (patches - patches.min((0, 1))) / value_range
            if value_range.all()
            else patches * 0 + 1
        )
        result += [
            ndimage.zoom(scaled, (16 / 13, 16 / 13, 1), order=1, mode="nearest", grid_mode=True)
        ] * chunk_size
    return np.array(result)


@pytest.mark.parametrize("label", range(4))
def test_prp_motion_weights_match_numpy(label):
    frames = np.random.default_rng(label).random((32, 16, 16, 3), np.float32)
    actual = jax.jit(prp.compute_motion_weights)(frames, label)
    np.testing.assert_allclose(actual, compute_motion_weights(frames, 2**label), atol=1e-4)


def test_prp_matches_numpy():
    method, weights, *arguments, batch = create_loss_inputs("prp")
    params = weights.params
    slow_clips = batch.clips.reshape(8, 4, 16, 16, 3)
    z = compute_feature_maps(method, weights, slow_clips[:, None, ::2])[:, 0]
    logits = apply_dense(params["rate"], apply_conv_unit(params["rate_unit"], z).mean((1, 2, 3)))
    x = apply_conv_unit(params["decoder"]["first"], z).mean((1, 2, 3), keepdims=True)
    for depth in range(4):
        kernel = params["decoder"][f"double{depth}"]["kernel"].reshape(x.shape[-1], 2, 2, 2, -1)
        upsampled = np.zeros((8, *2 * np.array(x.shape[1:4]), x.shape[-1]))
        for i, j, k in np.ndindex(2, 2, 2):
            upsampled[:, i::2, j::2, k::2] = x @ kernel[:, i, j, k]
        x = apply_conv_unit(params["decoder"][f"unit{depth}"], upsampled)
    errors = [
        (compute_motion_weights(target, 2**label) * (reconstruction[:4] - target) ** 2)[
            :: 1 if label else 2
        ].mean()
        for reconstruction, target, label in zip(x, slow_clips / 255, batch.label, strict=True)
    ]
    rate = np.mean(list(map(compute_cross_entropy, logits, batch.label)))
    result = compute_outcome(method, weights, *arguments, batch)
    assert result.terms["rate"] == pytest.approx(rate, 1e-3)
    assert result.loss == pytest.approx(np.mean(errors) + 0.1 * rate, 1e-3)


def test_rspnet_matches_numpy():
    method, weights, teachers, _, batch = create_loss_inputs("rspnet")
    queue_videos = np.array([3, 7, -1, 1, 9, -1, 0, 2, 4, 5, 6, 8], np.int32)
    queue = Bank(
        l2_normalize(np.random.default_rng(0).normal(size=(12, 8))).astype("f"),
        queue_videos,
        np.int32(0),
    )

    def embed_clips(network, clips, head):
        return l2_normalize(
            apply_dense(network.params[head], compute_features(method, network, clips))
        )

    (appearance,), (motion,) = (
        embed_clips(weights, batch.clips[:, :1], h) for h in ("appearance", "motion")
    )
    keys, motion_keys = (
        embed_clips(teachers["keys"], batch.clips[:, 1:], h) for h in ("appearance", "motion")
    )
    total = 0
    for i, video in enumerate(batch.video):
        negatives = queue.entries[(queue_videos != video) & (queue_videos != -1)]
        total += sum(
            compute_cross_entropy(np.array([key[i], *negatives]) @ appearance[i] / 0.07, 0)
            for key in keys
        )
        total += max(0, 2 - (motion[i] @ motion_keys[0, i] - motion[i] @ motion_keys[1, i]) / 0.07)
    result = compute_outcome(method, weights, teachers, queue, batch)
    assert result.loss == pytest.approx(total / 8, 1e-3)
    np.testing.assert_allclose(result.memory.entries[:8], keys[1], atol=1e-4)


def test_byol_matches_numpy():
    method, weights, teachers, memory, batch = create_loss_inputs("byol", byol__clips=3)
    online, targets = (
        [
            apply_mlp(network.params["projector"], x)
            for x in compute_features(method, network, batch.clips)
        ]
        for network in (weights, teachers["target"])
    )
    predictions = [l2_normalize(apply_mlp(weights.params["predictor"], z)) for z in online]
    pairs = itertools.permutations(range(3), 2)
    expected = sum(
        -(predictions[a] * l2_normalize(targets[b])).sum(1).mean() / 0.5 / 2 for a, b in pairs
    )
    assert compute_outcome(method, weights, teachers, memory, batch).loss == pytest.approx(
        expected, 1e-3
    )


def test_cvrl_matches_numpy():
    method, weights, *arguments, batch = create_loss_inputs(
        "cvrl", cvrl__second_blur=0, cvrl__second_solarise=1
    )
    clips = batch.clips.copy()
    clips[:, 1] = np.minimum(clips[:, 1], 255 - clips[:, 1])
    z, total = (
        l2_normalize(apply_mlp(weights.params["head"], compute_features(method, weights, clips))),
        0,
    )
    for clip_index, i in np.ndindex(2, 8):
        negatives = z[:, batch.video != batch.video[i]].reshape(-1, 8)
        total += compute_cross_entropy(
            np.array([z[1 - clip_index, i], *negatives]) @ z[clip_index, i] / 0.1, 0
        )
    assert compute_outcome(method, weights, *arguments, batch).loss == pytest.approx(
        total / 8, 1e-3
    )


def test_fine_tuning_matches_numpy():
    method, weights, *arguments, batch = create_loss_inputs(
        "finetune_small", finetune__dropout=0, finetune__label_smoothing=0.2
    )
    logits = apply_dense(
        weights.params["classifier"], compute_features(method, weights, batch.clips)[0]
    )
    losses = [
        0.8 * compute_cross_entropy(row, label)
        + 0.05 * sum(compute_cross_entropy(row, c) for c in range(4))
        for row, label in zip(logits, batch.label, strict=True)
    ]
    assert compute_outcome(method, weights, *arguments, batch).loss == pytest.approx(
        np.mean(losses), 1e-3
    )


def test_dropout_mask_has_mean_one():
    mask = np.array(CONTEXT.create_dropout_mask((50, 200), 0.2))
    assert set(np.unique(mask)) == {0, 1.25} and mask.mean() == pytest.approx(1, 0.02)
