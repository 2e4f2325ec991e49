import dataclasses

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipelines import sampling
from data_pipelines.clip_reader import ClipReader
from data_pipelines.decoding.arrays import ArrayLocation
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from data_pipelines.views import Adjacent

CLIP = ClipConfig(frames=4, size=8, fps=5)
SETTINGS = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def sample_triplet_times(duration, seed=0):
    """Returns the time of each frame."""
    count, rate = sampling.compute_sample_grid(duration, CLIP, 3)
    return (
        sampling.sample_clip_indices(count, CLIP, Adjacent(3), np.random.default_rng(seed)).frames
        / rate
    )


def test_triplet_is_consecutive_at_clip_fps():
    triplets = np.array([sample_triplet_times(4, seed).ravel() for seed in range(200)])
    np.testing.assert_allclose(np.diff(triplets), 0.2)


def test_triplet_offsets_cover_video():
    triplets = np.array([sample_triplet_times(4, seed) for seed in range(200)])
    assert (triplets.min(), triplets.max()) == (0, 4)


@SETTINGS
@given(st.integers(1, 200), st.sampled_from([10, 25, 30000 / 1001]), st.integers(0, 99))
def test_short_videos_never_loop(count, rate, seed):
    frames = (sample_triplet_times((count - 1) / rate, seed) * rate).round()
    assert frames.shape == (3, 4) and frames.min() >= 0 and frames.max() < count
    assert (np.diff(frames.ravel()) >= (1 if count > 12 else 0)).all()


def test_single_uniform_clip_is_centered():
    assert sampling.get_uniform_clip_indices(41, CLIP, 1).tolist() == [[17, 19, 21, 23]]


def test_uniform_clips_reach_both_ends():
    assert sampling.get_uniform_clip_indices(41, CLIP, 3)[:, [0, -1]].tolist() == [
        [0, 6],
        [17, 23],
        [34, 40],
    ]
    assert sampling.get_uniform_clip_indices(25, CLIP, 10)[:, 0].tolist() == list(range(0, 20, 2))


@SETTINGS
@given(st.integers(8, 99), st.integers(8, 99), st.integers(0, 99))
def test_random_boxes_stay_inside_frame(height, width, seed):
    top, left, h, w = sampling.sample_crop_box(
        height, width, ClipConfig(1, 8, 1, 0.3), np.random.default_rng(seed)
    )
    assert top >= 0 and left >= 0 and top + h <= height and left + w <= width
    assert h * w >= 0.3 * min(height, width) ** 2


def test_frames_of_clip_share_crop():
    frame = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)
    clip, rng = ClipConfig(2, 8, 5, min_crop_area=0.3, random_crop=True), np.random.default_rng(0)
    first, second = sampling.crop_and_resize([frame] * 4, range(2), clip, rng)
    assert (first[0] == first[1]).all() and (first != second).any()


WIDE_FRAME = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)


def test_default_crop_resizes_full_frame():
    actual = sampling.crop_and_resize([WIDE_FRAME] * 4, range(1), CLIP)[0, 0]
    np.testing.assert_allclose(actual, np.float32(cv2.resize(WIDE_FRAME, (8, 8))), atol=1)


def test_center_crop_takes_central_square():
    clip = dataclasses.replace(CLIP, crop="center")
    actual = sampling.crop_and_resize([WIDE_FRAME] * 4, range(1), clip)[0, 0]
    np.testing.assert_array_equal(actual, WIDE_FRAME[:, 4:12])


def test_training_crops_have_aspect_ratio_of_full_frame():
    clip, rng = ClipConfig(1, 8, 1, 0.3, max_aspect=1), np.random.default_rng(0)
    boxes = np.array([sampling.sample_crop_box(900, 1600, clip, rng) for _ in range(20)])
    np.testing.assert_allclose(boxes[:, 3] / boxes[:, 2], 16 / 9, 0.01)


@pytest.mark.parametrize("frame_count", [16, 25, 47, 48, 200])
def test_inference_samples_at_clip_fps_whenever_one_clip_fits(frame_count):
    indices = np.arange(frame_count, dtype=np.uint8)[:, None, None, None]
    video = Video("0", location=ArrayLocation(np.tile(indices, (1, 8, 8, 3)), frame_rate=20))
    reader = ClipReader(CLIP, [Adjacent(3)])
    for clips in (
        reader.read_uniform_clips(video, 10),
        reader.read_clips_at(video, np.array([0.0, 0.5])),
    ):
        assert (np.diff(clips[:, :, 0, 0, 0]) == 20 / CLIP.fps).all()
