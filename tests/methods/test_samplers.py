"""The frames that each method samples, from a video whose pixels encode their indices."""

import numpy as np
import pytest

from data_pipelines.clip_reader import ClipReader
from data_pipelines.decoding.arrays import ArrayLocation
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from temporal_jax.methods import Adjacent, Scattered, cep_authors, cvrl, prp, rspnet


def create_indexed_video(frame_count):
    """Red is the frame index, and green is ten indices the column index."""
    pixels = np.zeros((frame_count, 8, 24, 3), np.uint8)
    pixels[..., 0], pixels[..., 1] = np.arange(frame_count)[:, None, None], 10 * np.arange(24)
    return Video("indexed", location=ArrayLocation(pixels, 12))


def sample_clips(samplers, frame_count=200, count=200):
    reader, rng = ClipReader(ClipConfig(4, 8, 6, 0.3, True), samplers), np.random.default_rng(0)
    video = create_indexed_video(frame_count)
    examples = [reader.read_random_clips(video, rng) for _ in range(count)]
    clips, labels, _ = zip(*examples, strict=True)
    clips = np.array(clips, int)
    return clips[..., 0, 0, 0], clips[:, :, 0, 0, 0, 1], np.array(labels)


@pytest.mark.parametrize(("frame_count", "stride_count"), [(200, 4), (20, 2), (8, 1)])
def test_prp_labels_each_stride_that_fits(frame_count, stride_count):
    indices, crops, labels = sample_clips([prp.SlowMotionSampler()], frame_count)
    steps = np.diff(indices.reshape(len(indices), -1)[:, ::2])
    assert (steps == 2 * 2 ** labels[:, None]).all() and set(labels) == set(range(stride_count))
    assert (crops[:, 0] == crops[:, 1]).all()


def test_rspnet_has_one_key_at_query_speed():
    indices, *_ = sample_clips([rspnet.TwoSpeedSampler()])
    query, same, other = (indices[..., 1] - indices[..., 0]).T
    assert (query == same).all() and (query + other == 6).all() and 0.4 < (query == 2).mean() < 0.6


def test_rspnet_keys_share_a_segment():
    indices, crops, _ = sample_clips([rspnet.TwoSpeedSampler()])
    assert (indices[:, 1, 0] == indices[:, 2, 0]).all() and (crops[:, 1] == crops[:, 2]).all()
    assert (crops[:, 0] != crops[:, 1]).mean() > 0.7


def test_cep_authors_triplet_is_consecutive_and_shares_a_crop():
    indices, crops, _ = sample_clips([cep_authors.TripletAndKeySampler()], count=50)
    assert (np.diff(indices[:, :3].reshape(50, -1)) == 2).all()
    assert (crops[:, :3] == crops[:, :1]).all() and (crops[:, 3] != crops[:, 0]).mean() > 0.7


def test_cep_authors_key_has_sorted_frames_of_triplet():
    indices, *_ = sample_clips([cep_authors.TripletAndKeySampler()], count=50)
    key_offsets = indices[:, 3] - indices[:, :1, 0]
    assert (np.diff(key_offsets) > 0).all() and set(key_offsets.flat) == set(range(0, 24, 2))


def test_cvrl_gaps_are_triangular():
    indices, *_ = sample_clips([cvrl.NearbyPairSampler()], count=600)
    gaps = indices[:, 1, 0] - indices[:, 0, 0]
    assert np.abs(gaps).mean() == pytest.approx(193 / 3, 0.1) and 0.4 < (gaps > 0).mean() < 0.6


def test_samplers_fit_short_video_independently():
    indices, *_ = sample_clips([Scattered(2), Adjacent(3)], frame_count=12, count=20)
    assert (np.diff(indices[:, :2]) == 2).all()
    assert (np.diff(indices[:, 2:].reshape(20, -1)) <= 1).all() and indices[:, -1, -1].min() >= 10


def test_three_crops_span_the_frame():
    clips = ClipReader(ClipConfig(4, 8, 6), [Adjacent(1)]).read_uniform_clips(
        create_indexed_video(20), 2, crops=3
    )
    assert clips[:, 0, 0, 0, 1].tolist() == [0, 0, 80, 80, 160, 160]
