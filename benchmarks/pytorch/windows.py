"""Windowed `embed` in PyTorch. Each worker process decodes consecutive parts of the recording.

Each needed frame is decoded, scaled by the decoder and cropped once, and each distinct clip is
encoded once, in batches.

python -m benchmarks.pytorch.windows JOB.pickle
"""

import dataclasses
import functools
import importlib
import math
import pickle
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.pytorch import backbones, commands
from benchmarks.pytorch.backbones import DEVICE
from benchmarks.pytorch.decoders import DECODERS
from data_pipelines import sampling
from data_pipelines.sampling import ClipConfig
from data_pipelines.windows import count_windows

_MAX_CLIPS_PER_WINDOW = 10
_VALUES_PER_PART, _VALUES_PER_BATCH = 1 << 24, 1 << 22


def embed_windows(
    weights: str,
    config: Mapping[str, Any],
    decoder: str,
    path: str,
    size: tuple[int, int],
    window: float,
    hop: float,
    output_path: str,
) -> None:
    """Writes an embedding for each window of `path`, whose frames are decoded at `size`.

    The file also gets the `seconds` that this took, without imports.
    """
    importlib.import_module(decoder)
    start_time = time.perf_counter()
    clip = ClipConfig(**config["clip"])
    open_decoder = functools.partial(DECODERS[decoder], path, size)
    start, frame_indices = _select_frames(*open_decoder()[:2], clip, window, hop)
    clips, clip_indices = np.unique(
        frame_indices.reshape(-1, clip.frames), axis=0, return_inverse=True
    )
    batch_size = max(_MAX_CLIPS_PER_WINDOW, _VALUES_PER_BATCH // math.prod(clip.shape))
    part_size = batch_size * (_VALUES_PER_PART // _VALUES_PER_BATCH)
    parts = np.split(clips, range(part_size, len(clips), part_size))
    get_decoder, single_frame = functools.cache(open_decoder), dataclasses.replace(clip, frames=1)

    def read_part(index: int) -> np.ndarray:
        distinct, inverse = np.unique(parts[index], return_inverse=True)
        frames = get_decoder().read_frames(distinct)
        return sampling.crop_and_resize(frames, [0] * len(frames), single_frame)[inverse, 0]

    loaded = iter(commands.create_loader(len(parts), read_part, None))
    backbone = backbones.TorchBackbone(weights, config["encoder"], "inference")
    with torch.inference_mode():
        batches = (
            b for part in loaded for b in part.to(DEVICE, non_blocking=True).split(batch_size)
        )
        features = torch.cat([backbone.compute_features(b / 255) for b in batches]).cpu().numpy()
    embeddings = features[clip_indices.reshape(frame_indices.shape[:2])].mean(1)
    np.savez(
        output_path, start=start, embeddings=embeddings, seconds=time.perf_counter() - start_time
    )


def _select_frames(
    frame_count: int, frame_rate: float, clip: ClipConfig, window: float, hop: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the start of each window, and its `[clips, frames]` frame indices."""
    duration = frame_count / frame_rate
    start = hop * np.arange(count_windows(duration, window, hop))
    clip_count = min(_MAX_CLIPS_PER_WINDOW, math.ceil(window * clip.fps / clip.frames))
    fractions = np.arange(0.5, clip_count) / clip_count
    centers = start[:, None] + np.outer(np.minimum(start + window, duration) - start, fractions)
    count, sample_rate = sampling.compute_sample_grid((frame_count - 1) / frame_rate, clip, 1)
    samples = sampling.get_centered_clip_indices(count, clip, centers.ravel() * sample_rate)
    frame_indices = (samples / sample_rate * frame_rate + 0.5 + 1e-6).astype(int)
    return start, frame_indices.reshape(len(start), clip_count, clip.frames)


if __name__ == "__main__":
    embed_windows(**pickle.loads(Path(sys.argv[1]).read_bytes()))
