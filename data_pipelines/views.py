"""Clip samplers: which clips of a video a method trains on. Imports only NumPy."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Int

from data_pipelines.errors import UserError

# From this value, `Batch.video` identifies a moment of a recording rather than a video. Moments
# whose IDs differ by 1 are neighbors.
FIRST_MOMENT_ID = 1 << 30


class Draw(NamedTuple):
    """One example's clips. The reader shifts them together to a random offset in the video.

    Attributes:
        frames: Their frame indices at the clip's frame rate.
        label: An integer target for the method.
        extras: Other arrays for the method. Every draw must have the same keys and shapes.
    """

    frames: Int[np.ndarray, "clips frames"]
    label: int = 0
    extras: Mapping[str, np.ndarray] = {}


class Views(Protocol):
    """A clip sampler."""

    @property
    def looks(self) -> Sequence[int]:
        """Each clip's augmentation group. Clips in one group share their crop and augmentation."""

    @property
    def span(self) -> int:
        """The minimum length of a video in clips. A shorter video is sampled at a higher rate."""

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        """Returns clips of `frames` frames, all within `room` consecutive frames."""


@dataclasses.dataclass(frozen=True)
class Adjacent:
    """`span` consecutive clips. With `alike`, they form one augmentation group."""

    span: int
    alike: bool = False

    @property
    def looks(self) -> Sequence[int]:
        return [0] * self.span if self.alike else range(self.span)

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        return Draw(np.arange(self.span * frames).reshape(self.span, frames))


@dataclasses.dataclass(frozen=True)
class Scattered:
    """`count` clips, each at an independent random offset."""

    count: int
    span: int = 1

    @property
    def looks(self) -> Sequence[int]:
        return range(self.count)

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        return Draw(rng.integers(room - frames + 1, size=(self.count, 1)) + np.arange(frames))


def count_clips(samplers: Sequence[Views]) -> int:
    """Returns the number of clips in one example."""
    return sum(len(sampler.looks) for sampler in samplers)


def get_extras_shapes(samplers: Sequence[Views], frame_count: int) -> dict[str, np.ndarray]:
    """Returns one example's extras, from a dummy draw of clips of `frame_count` frames."""
    rng = np.random.default_rng(0)
    return merge_extras(Draw(*s.draw(frame_count, s.span * frame_count, rng)) for s in samplers)


def merge_extras(draws: Iterable[Draw]) -> dict[str, np.ndarray]:
    """Returns the extras of all `draws`. Raises `UserError` if two have the same key."""
    merged = {}
    for draw in draws:
        for key, value in draw.extras.items():
            if key in merged:
                raise UserError(f"Two clip samplers return Draw.extras[{key!r}]. Rename one key.")
            merged[key] = np.asarray(value)
    return merged
