"""The features that evaluation and validation score."""

import jax
import numpy as np
import pytest

from data_pipelines import sources
from data_pipelines.clip_reader import ClipReader
from data_pipelines.videos import Video, VideoDataset
from temporal_jax import tasks
from temporal_jax.inference.feature_extraction import FeatureExtractor
from temporal_jax.inference.segments import EmbeddingJob
from temporal_jax.methods import Weights
from tests.helpers import small_configs

CONFIG = small_configs.create_config()
ENCODER, READER = CONFIG.encoder, ClipReader(CONFIG.clip)


@pytest.fixture(scope="module")
def variables():
    return small_configs.create_random_arrays(ENCODER.get_variable_shapes(CONFIG.clip.shape))


@pytest.fixture(scope="module")
def dataset(videos):
    return sources.open_dataset(videos)


def test_fitted_statistics_reproduce_training_mode(variables, dataset):
    extractor = FeatureExtractor(ENCODER, READER, clip_count=1)
    fitted = extractor.fit_statistics(variables, dataset.train)
    clips = np.stack([READER.read_uniform_clips(video, 1) for video in dataset.train])
    keys = jax.random.split(jax.random.key(0), len(clips))
    expected = jax.jit(ENCODER.apply_training)(variables, clips, keys)[0].pooled[:, 0]
    actual = extractor.extract_videos(dataset.train, fitted).values[0]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("video_count", [1, 5, 7])
def test_sharded_features_average_every_clip(variables, dataset, video_count):
    readable = list(dataset.train[:video_count])
    requested = [*readable[:1], Video("missing.mp4"), *readable[1:]]
    extractor = FeatureExtractor(ENCODER, READER, clip_count=2, crop_count=3)
    values, is_readable, _ = extractor.extract_videos(requested, variables)
    encode = jax.jit(type(ENCODER).apply, static_argnums=0)
    outputs = [encode(ENCODER, variables, READER.read_uniform_clips(v, 2, 3)) for v in readable]
    np.testing.assert_allclose(values[0], np.mean([o.pooled for o in outputs], 1), atol=1e-5)
    assert is_readable.tolist() == [True, False] + [True] * (video_count - 1)


@pytest.mark.parametrize(
    ("seconds", "window", "hop", "starts", "last_end"),
    [
        (4, 2, 2, [0, 2], 4),
        (5, 2, 2, [0, 2, 4], 5),
        (1, 2, 1, [0], 1),
        (4, 2, 1, [0, 1, 2], 4),
        (5, 1, 3, [0, 3], 4),
    ],
)
def test_windows_stay_within_video(variables, seconds, window, hop, starts, last_end):
    videos = sources.collect_videos([np.zeros((8 * seconds, 16, 16, 3), np.uint8)], array_fps=8)
    job = EmbeddingJob(FeatureExtractor(ENCODER, READER, 1), variables, videos, window, hop)
    (chunk,) = job.compute_chunks(0, None)
    assert (chunk.start.tolist(), chunk.end[-1]) == (starts, last_end)


def test_validation_reads_only_training_videos(variables, dataset, monkeypatch):
    opened, read_clips = set(), ClipReader.read_uniform_clips

    def record_video(reader, video, count, crops):
        opened.add(video)
        return read_clips(reader, video, count, crops)

    monkeypatch.setattr(ClipReader, "read_uniform_clips", record_video)
    task = tasks.create_task(CONFIG, dataset=dataset)
    assert list(task.validate(Weights.from_variables({"encoder": variables}))) == ["knn_top1"]
    assert opened == set(dataset.train)


def test_validation_skips_unlabeled_videos(variables):
    task = tasks.create_task(CONFIG, dataset=VideoDataset([Video("0.mp4"), Video("1.mp4")]))
    assert task.validate(Weights.from_variables({"encoder": variables})) == {}
