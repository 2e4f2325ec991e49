"""The cache of embeddings and costs. A simulated clock advances only while clips are encoded."""

import dataclasses
import types

import numpy as np
import pytest

from data_pipelines.videos import Video
from temporal_jax.evaluation import timed_features
from temporal_jax.evaluation.timed_features import read_timed_features
from temporal_jax.inference.feature_extraction import FeatureExtractor
from temporal_jax.model import Model
from tests.helpers import small_configs

SECONDS_PER_VIDEO, CORE_COUNT, COMPILATION_SECONDS = 3, 2, 100


@pytest.fixture(scope="module")
def model():
    config = small_configs.create_config("cvrl_small", encoder__name="one_layer")
    shapes = config.encoder.get_variable_shapes(config.clip.shape)
    return Model(config, 0, small_configs.create_random_arrays(shapes))


@pytest.fixture
def sample(videos):
    return [Video(str(path)) for path in sorted(videos.glob("train/*/*"))[:10]]


@pytest.fixture
def encoder(monkeypatch, tmp_path):
    """Its `paths` are the videos that were encoded, and `limit` interrupts it after that many."""
    state = types.SimpleNamespace(paths=[], seconds=0, limit=np.inf)
    extract_rows = FeatureExtractor.extract_rows

    def record_rows(extractor, videos, *arguments):
        if len(state.paths) >= state.limit:
            raise KeyboardInterrupt
        features = extract_rows(extractor, videos, *arguments)
        if encoded := [v.path for v, ok in zip(videos, features.is_readable, strict=True) if ok]:
            state.seconds += COMPILATION_SECONDS * (not state.paths)
        state.seconds += SECONDS_PER_VIDEO * len(encoded)
        state.paths += encoded
        return features

    clocks = types.SimpleNamespace(
        perf_counter=lambda: state.seconds, process_time=lambda: CORE_COUNT * state.seconds
    )
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(timed_features, "time", clocks)
    monkeypatch.setattr(FeatureExtractor, "extract_rows", record_rows)
    monkeypatch.setattr(FeatureExtractor, "batch_size", 1)
    return state


def test_features_match_embed(model, sample, encoder):
    features, _ = read_timed_features(model, sample, "")
    np.testing.assert_array_equal(features.values[0], model.embed(sample))


def test_cost_excludes_compilation_after_unreadable_video(model, sample, encoder, tmp_path):
    (tmp_path / "bad.mp4").write_text("text")
    features, costs = read_timed_features(model, [Video(str(tmp_path / "bad.mp4")), *sample], "")
    assert features.is_readable.tolist() == [False] + [True] * 10
    assert costs.tolist() == [[SECONDS_PER_VIDEO, CORE_COUNT * SECONDS_PER_VIDEO]] * 10


def test_cache_hit_keeps_cost_and_encodes_nothing(model, sample, encoder):
    expected_features, expected_costs = read_timed_features(model, sample, "")
    encoder.limit = 0
    features, costs = read_timed_features(model, sample[3:], "")
    np.testing.assert_array_equal(features.values, expected_features.values[:, 3:])
    np.testing.assert_array_equal(costs, expected_costs[3:])


def test_interruption_keeps_finished_chunks(model, sample, encoder):
    encoder.limit = 2
    with pytest.raises(KeyboardInterrupt):
        read_timed_features(model, sample, "")
    finished, encoder.paths, encoder.limit = set(encoder.paths), [], np.inf
    read_timed_features(model, sample, "")
    assert set(encoder.paths) == {video.path for video in sample} - finished


def test_other_weights_or_store_miss_cache(model, sample, encoder):
    read_timed_features(model, sample[:1], "")
    other = small_configs.create_random_arrays(model.variables, seed=1)
    for arguments in (
        (dataclasses.replace(model, variables=other), sample[:1], ""),
        (model, sample[:1], "", "6 frames a second"),
    ):
        encoder.paths.clear()
        read_timed_features(*arguments)
        assert encoder.paths
