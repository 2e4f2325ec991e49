"""Derives the values that a config leaves as None from its unlabeled data and the devices."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import traverse_util

from data_pipelines.time_scale import TimeScale, measure_time_scale
from data_pipelines.videos import VideoDataset, remove_covered_segments
from temporal_jax.config.parsing import Overrides
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import flatten_config
from temporal_jax.layers.motion_energy import MAP_STRIDE, STEP_COUNT

# Stands in for data where there is none, as in `create_train_step`.
_TYPICAL_SCALE = TimeScale(frame_rate=25.0, short_side=64, duration=10.0, motion_seconds=0.2)
_MIN_FRAMES_PER_STEP, _MAX_FRAMES_PER_STEP = 2, 6
_MIN_SIZE, _MAX_SIZE = 32, 64
_MIN_BATCH_SIZE = 32
_log = logging.getLogger(__name__)


def derive_values(
    values: Mapping[str, Any],
    overrides: Overrides,
    resumed: Config | None,
    parse: Callable[[Overrides], Config],
) -> Config:
    """Returns the config with a value for each derivable key that is None and not overridden.

    Args:
        values: The nested values of the config.
        overrides: The user's values, by dotted key.
        resumed: The config of the run to resume, which supplies what it derived.
        parse: Returns the config, given the derived values by dotted key.
    """
    flat = traverse_util.flatten_dict(dict(values), sep=".")
    typical_clip = select_clip_values(_TYPICAL_SCALE)
    typical = typical_clip | select_device_values(False, 1)
    keys = [key for key in typical if flat.get(key, 0) is None and key not in overrides]
    if not keys:
        return parse({})
    stored = flatten_config(resumed) if resumed else {}
    if stored.keys() >= set(keys):
        return parse({key: stored[key] for key in keys})
    provisional = parse({key: typical[key] for key in keys})
    derived = typical | select_device_values(jax.default_backend() != "cpu", jax.device_count())
    needs_data = not typical_clip.keys().isdisjoint(keys)
    if needs_data and provisional.data.path and (scale := _measure_data(provisional)):
        fps = provisional.clip.fps if "clip.fps" not in keys else None
        derived |= select_clip_values(scale, fps)
        _log.info(
            "The videos have %.4g frames a second, a median length of %.3g s, and motion that"
            " persists for %.2g s.",
            *(scale.frame_rate, scale.duration, scale.motion_seconds),
        )
    _log.info("Derived %s.", ", ".join(f"{key}={derived[key]:g}" for key in keys))
    return parse({key: derived[key] for key in keys})


def select_clip_values(scale: TimeScale, fps: float | None = None) -> dict[str, Any]:
    """Gives each of a clip's four time steps the duration of one motion, if a video is that long.

    Flow is most accurate between adjacent frames, so frames are skipped only for slow motion.
    """
    step_seconds = min(scale.motion_seconds, scale.duration / STEP_COUNT)
    stride = max(1, round(step_seconds * scale.frame_rate / _MAX_FRAMES_PER_STEP))
    fps = fps or round(scale.frame_rate / stride, 3)
    frames_per_step = min(
        max(round(step_seconds * fps), _MIN_FRAMES_PER_STEP), _MAX_FRAMES_PER_STEP
    )
    size = min(max(scale.short_side // MAP_STRIDE * MAP_STRIDE, _MIN_SIZE), _MAX_SIZE)
    return {
        "clip.fps": fps,
        "clip.frames": STEP_COUNT * frames_per_step + 1,
        "clip.size": size,
        "encoder.flow_size": size,
    }


def select_device_values(is_accelerator: bool, device_count: int) -> dict[str, Any]:
    batch_size = math.ceil(_MIN_BATCH_SIZE / device_count) * device_count
    return {"encoder.width": 2.0 if is_accelerator else 1.0, "train.batch_size": batch_size}


def _measure_data(config: Config) -> TimeScale | None:
    dataset: VideoDataset = config.open_dataset(remove_leaks=False)
    scale = measure_time_scale(remove_covered_segments(dataset.train))
    if not (scale and (stored := dataset.resolution)):
        return scale
    # A store bounds the clip: it cannot serve a higher rate, more frames or a larger size.
    max_seconds = (stored.min_frames - 1) // STEP_COUNT / stored.fps
    short_side = min(scale.short_side, stored.short_side * 7 // 8)
    return TimeScale(stored.fps, short_side, scale.duration, min(scale.motion_seconds, max_seconds))
