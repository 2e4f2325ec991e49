"""Sampling by duration, and the region of interest."""

import contextlib
import dataclasses
import itertools

import numpy as np
import pytest

from data_pipelines import loader, sampling
from data_pipelines.clip_reader import ClipReader
from data_pipelines.decoding.arrays import ArrayLocation
from data_pipelines.duration_sampling import DurationSampler, uses_duration
from data_pipelines.identity.fingerprint import Signature, encode_fingerprint
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from data_pipelines.views import Adjacent, Scattered

CLIP = ClipConfig(frames=2, size=8, fps=2)
FRAME_RATE = 4


def create_recording(name, seconds):
    """Returns a video whose first two channels are each frame's index, in base 256."""
    indices = np.arange(seconds * FRAME_RATE)
    pixels = np.stack([indices // 256, indices % 256, 0 * indices], 1).astype(np.uint8)
    frames = np.broadcast_to(pixels[:, None, None], (len(indices), 8, 8, 3))
    return Video(name, name, location=ArrayLocation(frames, FRAME_RATE))


def read_examples(videos, sampler, count, cache_bytes=0, position=0):
    """Returns the moment IDs, and the times of each example's frames."""
    duration_sampler = DurationSampler.from_videos(videos, CLIP, 3)
    reader = ClipReader(CLIP, [sampler], cache_bytes)
    batches = loader.stream_batches(
        videos, reader, count, 0, position, duration_sampler=duration_sampler
    )
    with contextlib.closing(batches):
        batch = next(batches)
    pixels = batch.clips[:, :, :, 0, 0].reshape(count, -1, 3).astype(int)
    return batch.video, (256 * pixels[..., 0] + pixels[..., 1]) / FRAME_RATE


@pytest.mark.parametrize(
    ("durations", "expected"),
    [([10] * 9 + [70], False), ([6, 216], True), ([20], True), ([20, 20], False)],
)
def test_auto_samples_by_duration_only_for_long_recordings(durations, expected):
    signatures = (Signature(np.zeros((1, 40)), seconds, 0.04) for seconds in durations)
    videos = [Video("", fingerprint=encode_fingerprint(signature)) for signature in signatures]
    assert uses_duration(videos, "auto") == expected
    assert uses_duration(videos, "duration") and not uses_duration(videos, "video")


def test_videos_are_sampled_in_proportion_to_duration():
    videos = [create_recording("short", 6), create_recording("long", 216)]
    duration_sampler, rng = DurationSampler.from_videos(videos, CLIP, 3), np.random.default_rng(0)
    strata = list(range(len(duration_sampler))) * 200
    indices = [duration_sampler.sample_moment(stratum, rng).video_index for stratum in strata]
    assert indices.count(0) / len(indices) == pytest.approx(6 / 222, rel=0.15)


@pytest.mark.parametrize("sampler", [Adjacent(3), Scattered(2)])
def test_only_distant_moments_have_distant_ids(sampler):
    ids, times = read_examples([create_recording("a", 100)], sampler, 200)
    starts, ends = times.min(1), times.max(1)
    gaps = np.maximum(starts[:, None] - ends, starts - ends[:, None])
    are_negatives = np.abs(ids[:, None] - ids) > 1
    assert gaps[are_negatives].min() >= 1 and gaps[~are_negatives].max() < 32
    assert are_negatives.mean() > 0.6 and (ends - starts).max() <= 10
    # No time is a boundary that examples never cross.
    assert all(((starts < time) & (time < ends)).any() for time in range(6, 95))


def test_adjacent_segments_are_neighbors_but_recordings_are_not():
    first, second = create_recording("a", 200), create_recording("b", 4)
    videos = [*(first._replace(segment=(t, t + 4)) for t in (0, 4, 196)), second]
    duration_sampler, rng = DurationSampler.from_videos(videos, CLIP, 3), np.random.default_rng(0)
    moments = [
        duration_sampler.sample_moment(i, rng) for i in list(range(len(duration_sampler))) * 20
    ]
    ids = [{m.moment_id for m in moments if m.video_index == index} for index in range(4)]
    distances = [min(abs(a - b) for a in x for b in y) for x, y in itertools.pairwise(ids)]
    assert distances[0] <= 1 < min(distances[1:])


def test_examples_stay_within_segment():
    _, times = read_examples(
        [create_recording("a", 100)._replace(segment=(40, 70))], Adjacent(3), 50
    )
    assert 40 <= times.min() < 43 and 67 < times.max() < 70


def test_stream_resumes_with_any_cache():
    videos = [create_recording("a", 50), create_recording("b", 2)]
    expected = read_examples(videos, Adjacent(3), 30)
    resumed = read_examples(videos, Adjacent(3), 20, cache_bytes=10**6, position=10)
    for whole, part in zip(expected, resumed, strict=True):
        np.testing.assert_array_equal(part, whole[10:])


@pytest.mark.parametrize(("seconds", "expected"), [(6, False), (11, True)])
def test_one_recording_needs_distant_moments(seconds, expected):
    assert (
        DurationSampler.from_videos([create_recording("a", seconds)], CLIP, 3).has_negatives
        == expected
    )


@pytest.mark.parametrize("cache_bytes", [0, 10**6])
def test_region_equals_video_cropped_at_full_resolution(cache_bytes):
    frames = np.random.default_rng(0).integers(256, size=(8, 64, 96, 3), dtype=np.uint8)
    whole, cropped = (
        Video("a", location=ArrayLocation(pixels, 2))
        for pixels in (frames, frames[:, 16:32, 48:72])
    )
    clip = ClipConfig(frames=2, size=14, fps=2, random_crop=True, min_crop_area=0.5)
    region_clip = dataclasses.replace(clip, region=(0.5, 0.25, 0.75, 0.5))

    def read_clips(video, config):
        reader = ClipReader(config, [Adjacent(2)], cache_bytes)
        random_clips = reader.read_random_clips(video, np.random.default_rng(0))[0]
        return np.concatenate([random_clips, reader.read_uniform_clips(video, 2, crops=3)])

    np.testing.assert_array_equal(read_clips(whole, region_clip), read_clips(cropped, clip))
    np.testing.assert_array_equal(
        sampling.crop_and_resize(frames[:2], [0], region_clip),
        sampling.crop_and_resize(frames[:2, 16:32, 48:72], [0], clip),
    )
