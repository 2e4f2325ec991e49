import dataclasses

import numpy as np
import pytest

from data_pipelines.scenes import TEST, ScenesConfig, generate
from temporal_jax.evaluation import frame_probes
from temporal_jax.evaluation.scenes import decode_factors, measure_features

CONFIG = ScenesConfig("shapes", 1, "half", ("paper", "held_out"), (2,))


def measure_by_protocol(features, scenes):
    rows = measure_features(np.float32(features), scenes, CONFIG)
    return {(row.split, row.classifier): row for row in rows}


def test_only_paper_protocol_rewards_memorization():
    scenes = generate("shapes")
    codes = np.random.default_rng(0).normal(size=(scenes.run.max() + 1, 60))[scenes.run]
    scores = measure_by_protocol(codes, scenes)
    assert [scores["paper", name].accuracy for name in ("linear", "nearest")] == [100, 100]
    assert all(scores["held_out", name].accuracy < 60 for name in ("linear", "nearest"))


def test_labeled_frames_are_never_scored():
    scenes = generate("shapes")
    noise = np.random.default_rng(0).normal(size=(2200, 200))
    assert all(12 < row.accuracy < 28 for row in measure_by_protocol(noise, scenes).values())


def test_validation_accuracy_ignores_test_sequences():
    scenes = generate("shapes")
    codes = np.eye(5)[(scenes.identity[:, 0] + (scenes.role == TEST)) % 5]
    row = measure_by_protocol(codes, scenes)["held_out", "linear"]
    assert (row.accuracy, row.validation_accuracy) == (0, 100)


def test_recall_is_fraction_of_objects():
    identity = np.array([[0, 1], [2, 3], [1, 4]])
    predictions = np.array([[1, 0], [3, 0], [0, 2]])
    assert frame_probes.compute_recall(predictions, identity).tolist() == [1, 0.5, 0]


def test_linear_classifier_predicts_two_objects():
    scenes = generate("shapes", objects=2)
    scores = measure_by_protocol(frame_probes.to_multi_hot(scenes.identity), scenes)
    assert scores["paper", "linear"].accuracy == 100


def test_factors_are_decoded_per_group():
    scenes = generate("shapes")
    scenes = dataclasses.replace(scenes, pose=scenes.position[..., :1])
    codes = np.hstack([frame_probes.to_multi_hot(scenes.identity), scenes.position[:, 0]])
    scores = decode_factors(codes, {"a": slice(5), "b": slice(5, 7)}, scenes)
    decodable = [scores[key] for key in ("what_a", "where_b", "pose_b")]
    assert decodable == pytest.approx([100] * 3, 1e-3)
    assert scores["what_b"] < 40 and scores["where_a"] < 10


def test_nearest_classifier_matches_brute_force():
    train, x = np.split(np.random.default_rng(0).normal(3, size=(1300, 6)), [200])
    labels = np.arange(200)[:, None]
    expected = [np.linalg.norm(train - row, axis=1).argmin() for row in x]
    assert frame_probes.predict_nearest(train, labels, x)[:, 0].tolist() == expected


def test_ridge_recovers_affine_map():
    train, x = np.split(np.random.default_rng(0).normal(3, size=(1300, 6)), [200])
    mapping = np.arange(12.0).reshape(6, 2)
    decoded = frame_probes.predict_ridge(train, train @ mapping + 1, x)
    np.testing.assert_allclose(decoded, x @ mapping + 1, atol=0.15)
