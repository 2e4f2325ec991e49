"""The data sets by name."""

import dataclasses
import functools
from typing import Annotated, Literal

import cv2
import numpy as np
from annotated_types import Interval, MinLen

from data_pipelines.scenes import coil, fish, sequences, shapes
from data_pipelines.scenes.sequences import Scenes


@dataclasses.dataclass(frozen=True)
class ScenesConfig:
    """The `scenes` section of a config.

    Attributes:
        name: A generated data set, or `none` for videos. Except with `coil20`, setting `data.path`
            replaces it with those videos.
        objects: The number of objects in each frame.
        train_on: Trains on `half` of each object's sequences, or on `all`.
        splits: The evaluation protocols to score.
        label_every: The intervals between labeled frames, such as `2,5,20`.
    """

    name: Literal["none", "shapes", "coil20", "fish"]
    objects: Annotated[int, Interval(ge=1, le=2)]
    train_on: Literal["half", "all"]
    splits: Annotated[tuple[Literal["paper", "held_out"], ...], MinLen(1)]
    label_every: Annotated[tuple[Annotated[int, Interval(ge=2, le=100)], ...], MinLen(1)]

    def __post_init__(self) -> None:
        if self.train_on == "all" and "held_out" in self.splits:
            raise ValueError(
                "splits=held_out needs unseen runs, but train_on=all; set train_on to half"
            )

    def select_training_frames(self, scenes: Scenes) -> np.ndarray:
        """Returns a mask of the frames that the autoencoder trains on."""
        return (scenes.role == sequences.TRAIN) | (self.train_on == "all")


@functools.lru_cache(2)
def generate(
    name: str, seed: int = 0, path: str = "", objects: int = 1, size: int | None = None
) -> Scenes:
    """Returns a data set. Equal calls share its arrays, which are therefore read-only.

    Args:
        name: `shapes`, `coil20` or `fish`.
        seed: Fixes the objects' paths, except for shapes, and the split of each sequence.
        path: COIL-20's directory or zip.
        objects: 1 or 2 in each frame.
        size: If given, the frames are resized from 12 or 48 pixels to this.

    Returns:
        The frames and their ground truth.

    Raises:
        UserError: If `name` is `coil20` and `path` lacks a readable image.
    """
    rng = np.random.default_rng(seed)
    generators = {
        "shapes": shapes.generate_tracks,
        "coil20": lambda: coil.generate_tracks(path, rng),
        "fish": lambda: fish.generate_tracks(rng),
    }
    scenes = sequences.split_into_sequences(generators[name](), rng)
    if objects == 2:
        scenes = sequences.add_second_object(scenes, rng)
    if size not in (None, scenes.frames.shape[1]):
        resized = [cv2.resize(x, (size, size), interpolation=cv2.INTER_AREA) for x in scenes.frames]
        scenes = dataclasses.replace(scenes, frames=np.stack(resized))
    for array in vars(scenes).values():
        array.flags.writeable = False
    return scenes
