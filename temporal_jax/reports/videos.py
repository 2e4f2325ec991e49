"""Figures of the training examples."""

import contextlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from data_pipelines import loader
from data_pipelines.clip_reader import ClipReader
from data_pipelines.videos import VideoDataset, remove_covered_segments
from data_pipelines.views import Views, count_clips
from temporal_jax.config.schema import Config
from temporal_jax.encoders import VideoEncoder
from temporal_jax.reports.render import images
from temporal_jax.reports.render.html import Figure

_EXAMPLE_COUNT, _COLUMN_COUNT = 4, 12


def render_examples(
    config: Config, samplers: Sequence[Views], dataset: VideoDataset
) -> Iterator[Figure]:
    """Yields augmented training examples and, with `encoder.motion`, the first layer's input."""
    encoder, augment, reader = config.encoder, config.augment, ClipReader(config.clip, samplers)
    if not (isinstance(encoder, VideoEncoder) and augment):
        return
    videos = remove_covered_segments(dataset.train)
    batches = loader.stream_batches(videos, reader, _EXAMPLE_COUNT, config.seed)
    with contextlib.closing(batches):
        pixels = next(batches).clips
    groups = [count_clips(samplers[:i]) + g for i, s in enumerate(samplers) for g in s.looks]
    keys = jax.random.split(jax.random.key(0), _EXAMPLE_COUNT)
    clips = jax.jit(lambda pixels: augment(keys, pixels, groups))(pixels)
    # The last frame has no difference to a next one.
    frame_count = max(2, _COLUMN_COUNT // len(groups))
    indices = np.unique(np.linspace(0, max(0, config.clip.frames - 2), frame_count).astype(int))

    def render_clips(x: np.ndarray) -> bytes:
        cells = x[:, :, indices].reshape(_EXAMPLE_COUNT, -1, *x.shape[3:])
        return images.render_grid(cells, len(groups))

    yield Figure(
        f"Training examples after cropping and augmentation, one per row: {len(indices)} frames"
        f" from each of {len(groups)} clip(s).",
        render_clips(np.asarray(clips)),
    )
    if encoder.motion:
        yield Figure(
            f"The encoder's input for the same examples: {encoder.motion:.0%} difference to the"
            " next frame, and the rest the frame itself. Gray is zero.",
            render_clips(0.5 + np.asarray(encoder.preprocess_clips(clips), np.float32) / 2),
        )
