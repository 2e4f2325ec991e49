"""An image of a data set: three frames each from evenly spaced videos."""

import contextlib

import numpy as np

from data_pipelines.errors import VideoDecodeError
from data_pipelines.videos import VideoDataset, sample_evenly
from temporal_jax.reports.render import plots

_VIDEO_COUNT, _SHORT_SIDE = 24, 120


def render_contact_sheet(dataset: VideoDataset) -> bytes | None:
    """Returns a PNG image, or None if no sampled video is readable."""
    videos = [(split, video) for split, members in dataset.splits.items() for video in members]
    strips = {}
    for split, video in sample_evenly(videos, _VIDEO_COUNT):
        with contextlib.suppress(VideoDecodeError), video.open() as reader:
            frames = reader.read_frames(np.linspace(0.1, 0.9, 3) * reader.duration, _SHORT_SIDE)
            start = f" at {video.segment[0]:g} s" if video.segment else ""
            strips[f"{split}: {video.name}{start}"] = np.hstack(frames)
    return plots.plot_captioned_images(strips) if strips else None
