"""Reads the same frames and crops as the loader, with decord, which resizes while decoding."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from data_pipelines import sampling
from data_pipelines.sampling import ClipConfig
from data_pipelines.views import Adjacent

# The width and height at which each file is decoded. Otherwise decord would open it twice.
Sizes = Mapping[str, tuple[int, int]]


def read_triplet(path: str, sizes: Sizes, clip: ClipConfig, rng: np.random.Generator) -> np.ndarray:
    def sample_indices(count: int) -> np.ndarray:
        return sampling.sample_clip_indices(count, clip, Adjacent(3), rng).frames

    return sampling.crop_and_resize(
        _read_frames(path, sizes, clip, 3, sample_indices), range(3), clip, rng
    )


def read_uniform_clips(path: str, sizes: Sizes, clip: ClipConfig, clip_count: int) -> np.ndarray:
    frames = _read_frames(
        path,
        sizes,
        clip,
        1,
        lambda count: sampling.get_uniform_clip_indices(count, clip, clip_count),
    )
    return sampling.crop_and_resize(frames, range(clip_count), clip)


def _read_frames(
    path: str, sizes: Sizes, clip: ClipConfig, min_clip_count: int, sample_indices: Callable
) -> list[Any]:
    import decord

    reader = decord.VideoReader(path, decord.cpu(), *sizes[path], num_threads=1)
    fps = reader.get_avg_fps()
    count, sample_rate = sampling.compute_sample_grid((len(reader) - 1) / fps, clip, min_clip_count)
    frame_indices = (sample_indices(count).ravel() / sample_rate * fps).round()
    indices, order = np.unique(frame_indices, return_inverse=True)
    frames = reader.get_batch(indices.astype(int)).asnumpy()
    return [frames[index] for index in order]
