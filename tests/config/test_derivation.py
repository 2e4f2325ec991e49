"""The values that `auto` derives from unlabeled videos and from the devices."""

import logging

import numpy as np
import pytest
from scipy import ndimage

from data_pipelines import sources
from data_pipelines.time_scale import TimeScale, measure_time_scale
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config import derivation
from temporal_jax.config.presets import load_config
from temporal_jax_configs import cep_small


def create_videos(period, frame_count=60, size=64):
    """The halves of a texture oscillate against each other, with `period` in frames."""
    noise = np.random.default_rng(0).normal(size=(size, size))
    texture = 128 + 400 * ndimage.gaussian_filter(noise, 3, mode="wrap")
    offsets = period / 16 * np.sin(2 * np.pi * np.arange(frame_count) / period)
    frames = [
        np.vstack(
            [
                ndimage.shift(half, (0, sign * offset), order=1, mode="grid-wrap")
                for sign, half in zip((1, -1), np.split(texture, 2), strict=True)
            ]
        )
        for offset in offsets
    ]
    video = np.repeat(np.clip(frames, 0, 255).astype(np.uint8)[..., None], 3, -1)
    return [video, video[::-1]]


def measure_arrays(arrays, frame_rate=25.0):
    return measure_time_scale(sources.open_collection(arrays, frame_rate, False).train)


def derive_config(data, overrides=None, resumed=None, preset="auto"):
    arguments = ConfigArguments(data, overrides=overrides)
    return arguments.parse_values(load_config(preset).values, resumed)


@pytest.mark.parametrize(("period", "expected_lag"), [(8, 2), (24, 5)])
def test_motion_persists_for_a_fifth_of_its_period(period, expected_lag):
    assert measure_arrays(create_videos(period)) == (25, 64, 2.4, expected_lag / 25)


def test_high_frame_rate_is_divided():
    assert measure_arrays(create_videos(16), 60.0).frame_rate == 30


@pytest.mark.parametrize("frame_count", [1, 2, 30])
def test_still_videos_give_the_shortest_clip(frame_count):
    scale = measure_arrays([np.full((frame_count, 20, 20, 3), 9, np.uint8)] * 2)
    values = derivation.select_clip_values(scale)
    assert (values["clip.frames"], values["clip.size"]) == (9, 32)


def test_unreadable_videos_give_no_measurement(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"not a video")
    assert measure_time_scale(sources.list_dataset(tmp_path).train) is None


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (TimeScale(25, 64, 150, 0.08), (25, 9, 64)),
        (TimeScale(30, 64, 3, 0.17), (30, 21, 64)),
        (TimeScale(30, 50, 60, 0.6), (10, 25, 48)),  # Slow motion skips frames.
        (TimeScale(30, 64, 0.4, 0.6), (30, 13, 64)),  # The clip fits into a short video.
    ],
)
def test_clip_follows_the_time_scale(scale, expected):
    values = derivation.select_clip_values(scale)
    assert (values["clip.fps"], values["clip.frames"], values["clip.size"]) == expected


def test_batch_size_is_divisible_by_the_device_count():
    sizes = [derivation.select_device_values(True, n)["train.batch_size"] for n in (1, 3, 64)]
    assert sizes == [32, 33, 64]


def test_derived_values_are_logged_and_overrides_win(caplog):
    with caplog.at_level(logging.INFO):
        config = derive_config(create_videos(24), {"clip.fps": 12.5, "encoder.width": 0.5})
    assert (config.clip.fps, config.clip.frames) == (12.5, 9)
    assert config.encoder.backbone_config.width == 0.5
    assert "clip.frames=9" in caplog.text and "clip.fps=" not in caplog.text


def test_resumed_run_keeps_its_derived_values():
    first = derive_config(create_videos(24))
    assert first.clip.frames == 21
    assert derive_config(create_videos(8), resumed=first).clip == first.clip


def test_any_config_can_leave_its_clip_to_the_data():
    config = cep_small.get_config()
    config.clip.fps = config.clip.frames = None
    clip = derive_config(create_videos(8), preset=config).clip
    assert (clip.fps, clip.frames, clip.size) == (25, 9, 48)
