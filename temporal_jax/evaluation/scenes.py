"""The autoencoder paper's protocols, on a generated data set. Scores are percentages."""

import itertools
from collections.abc import Mapping

import numpy as np

from data_pipelines.scenes import TEST, TRAIN, VALIDATION, Scenes, ScenesConfig
from temporal_jax.evaluation import frame_probes
from temporal_jax.evaluation.frame_probes import Matrix
from temporal_jax.evaluation.results import SceneMeasurement
from temporal_jax.methods.autoencoder import MixedAutoencoder

_CLASSIFIERS = {"linear": frame_probes.predict_logistic, "nearest": frame_probes.predict_nearest}


def measure_features(
    features: Matrix, scenes: Scenes, config: ScenesConfig
) -> list[SceneMeasurement]:
    """Returns a measurement for each protocol, label spacing and classifier."""
    whitened = frame_probes.whiten_features(features, config.select_training_frames(scenes))
    return _measure_classifiers({"linear": whitened, "nearest": features}, scenes, config)


def measure_raw_pixels(scenes: Scenes, config: ScenesConfig) -> list[SceneMeasurement]:
    """`measure_features` for the pixels, with the better of whitened and plain linear inputs."""
    pixels = scenes.frames.reshape(len(scenes.frames), -1) / np.float32(255)
    # With so many features, whitening can make the linear classifier overfit.
    plain = {row.protocol: row for row in _measure_classifiers({"linear": pixels}, scenes, config)}
    return [
        max(row, plain.get(row.protocol, row), key=lambda row: row.selection_accuracy)
        for row in measure_features(pixels, scenes, config)
    ]


def score_unit_groups(codes: Matrix, scenes: Scenes, method: MixedAutoencoder) -> dict[str, float]:
    """Returns the live fraction of each group of units, and its `decode_factors` scores."""
    live = {name: float(value) for name, value in method.compute_live_fractions(codes).items()}
    return live | decode_factors(codes, method.get_unit_groups(), scenes)


def decode_factors(codes: Matrix, groups: Mapping[str, slice], scenes: Scenes) -> dict[str, float]:
    """Decodes identity, position and pose from each group of units, by ridge regression.

    It fits on training sequences and scores test sequences: identity by accuracy, and the others by
    explained variance. The positions and poses of two objects are averaged, because a frame does
    not determine their order.
    """
    from sklearn.metrics import r2_score  # scikit-learn is slow to import.

    train, test = scenes.role == TRAIN, scenes.role == TEST
    classes = frame_probes.to_multi_hot(scenes.identity)
    position, pose = scenes.position.mean(1), scenes.pose.mean(1)
    targets, class_count = np.hstack([classes, position, pose]), classes.shape[1]
    scores = {}
    for group, units in groups.items():
        decoded = frame_probes.predict_ridge(
            codes[train, units], targets[train], codes[test, units]
        )
        logits, positions, poses = np.split(decoded, [class_count, class_count + 2], 1)
        predictions = frame_probes.select_top_classes(logits, scenes.identity.shape[1])
        recall = frame_probes.compute_recall(predictions, scenes.identity[test])
        scores[f"what_{group}"] = recall.mean()
        scores[f"where_{group}"] = r2_score(position[test], positions)
        if pose.size:
            scores[f"pose_{group}"] = r2_score(pose[test], poses)
    return {name: 100 * float(score) for name, score in scores.items()}


def _measure_classifiers(
    inputs: Mapping[str, Matrix], scenes: Scenes, config: ScenesConfig
) -> list[SceneMeasurement]:
    measurements = []
    for split, spacing, name in itertools.product(config.splits, config.label_every, inputs):
        candidates = np.flatnonzero((scenes.role == TRAIN) | (split == "paper"))
        labeled, is_query = candidates[::spacing], scenes.role != TRAIN
        if split == "paper":
            is_query = np.arange(len(candidates)) % spacing > 0
        x, roles = inputs[name], scenes.role[is_query]
        predictions = _CLASSIFIERS[name](x[labeled], scenes.identity[labeled], x[is_query])
        recall = 100 * frame_probes.compute_recall(predictions, scenes.identity[is_query])
        parts = [recall] if split == "paper" else [recall[roles == r] for r in (TEST, VALIDATION)]
        accuracies = (float(part.mean()) for part in parts)
        measurements.append(SceneMeasurement(split, spacing, name, *accuracies))  # type: ignore[arg-type]
    return measurements
