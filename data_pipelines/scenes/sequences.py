"""Frames with their ground truth, in sequences that are split for training and testing."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

SEQUENCE_LENGTH = 50
TRAIN, VALIDATION, TEST = range(3)


class Track(NamedTuple):
    """One object's continuous trajectory. `Scenes` describes the fields."""

    frames: UInt8[np.ndarray, "f h w"]
    position: Float[np.ndarray, "f 2"]
    pose: Float[np.ndarray, "f p"]


@dataclasses.dataclass(frozen=True, eq=False)
class Scenes:
    """A data set, frame by frame in order of time.

    Attributes:
        frames: Gray pixels.
        identity: Which objects are shown.
        position: Each one's center, x then y, as fractions of the frame.
        pose: Empty for shapes. For COIL-20, the cosine and sine of the turntable's angle. For
            fish, those of the turn in depth, then the tilt in radians, then the length as a
            fraction of the frame.
        run: The index of the frame's sequence, within which time is continuous.
        role: `TRAIN`, `VALIDATION` or `TEST`, the same throughout a sequence.
    """

    frames: UInt8[np.ndarray, "f h w"]
    identity: Int[np.ndarray, "f objects"]
    position: Float[np.ndarray, "f objects 2"]
    pose: Float[np.ndarray, "f objects p"]
    run: Int[np.ndarray, " f"]
    role: Int[np.ndarray, " f"]


def split_into_sequences(tracks: Sequence[Track], rng: np.random.Generator) -> Scenes:
    """Splits tracks of equal length: half of the sequences train, and a quarter validate."""
    sequence_indices = np.arange(len(tracks[0].frames)) // SEQUENCE_LENGTH
    count = sequence_indices[-1] + 1
    roles = np.array([TRAIN, TEST, TRAIN, VALIDATION])[np.arange(count) % 4]
    frames, position, pose = (np.concatenate(field) for field in zip(*tracks, strict=True))
    identity = np.repeat(np.arange(len(tracks)), len(sequence_indices))
    return Scenes(
        frames,
        identity[:, None],
        position[:, None].astype(np.float32),
        pose[:, None].astype(np.float32),
        run=identity * count + np.tile(sequence_indices, len(tracks)),
        role=np.concatenate([rng.permutation(roles)[sequence_indices] for _ in tracks]),
    )


def add_second_object(scenes: Scenes, rng: np.random.Generator) -> Scenes:
    """Overlays each sequence with one of another object, from the same split."""
    _, starts, lengths = np.unique(scenes.run, return_index=True, return_counts=True)
    partners = []
    for start, length in zip(starts, lengths, strict=True):
        is_other_object = scenes.identity[starts, 0] != scenes.identity[start, 0]
        is_eligible = (
            is_other_object & (scenes.role[starts] == scenes.role[start]) & (lengths >= length)
        )
        partners.append(rng.choice(starts[is_eligible]) + np.arange(length))
    second = np.concatenate(partners)

    def append_second_object(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, values[second]], 1)

    # Objects have no mask, so the brighter pixel is kept.
    return dataclasses.replace(
        scenes,
        frames=np.maximum(scenes.frames, scenes.frames[second]),
        identity=append_second_object(scenes.identity),
        position=append_second_object(scenes.position),
        pose=append_second_object(scenes.pose),
    )
