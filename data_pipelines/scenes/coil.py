"""The COIL-20 variant: 20 objects that rotate on a random walk in a 48x48 frame, 28,800 frames.

COIL-20 is by Nene, Nayar and Murase (1996). The user supplies it.
"""

import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.scenes.sequences import Track

_OBJECT_COUNT, _VIEW_COUNT, _ROTATION_COUNT = 20, 72, 20
_FRAME_SIZE, _OBJECT_SIZE = 48, 24
_TURN_ANGLES = np.radians([0, 22.5, -22.5, 45, -45, 67.5, -67.5])
_TURN_PROBABILITIES = [0.85, 0.04, 0.04, 0.025, 0.025, 0.01, 0.01]
_NAME = re.compile(r"obj(\d+)__(\d+)\.png", re.IGNORECASE)
_MAX_IMAGE_BYTES = 1 << 22
_REMEDY = "Set data to the directory or zip file of the processed COIL-20, coil-20-proc"


def generate_tracks(path: str, rng: np.random.Generator) -> list[Track]:
    """Returns each object's 20 rotations, on a random walk of one pixel per frame."""
    view = np.arange(_ROTATION_COUNT * _VIEW_COUNT) % _VIEW_COUNT
    angle = 2 * np.pi * view / _VIEW_COUNT
    pose = np.stack([np.cos(angle), np.sin(angle)], 1)
    result = []
    for images in read_images(path):
        corners = _sample_random_walk(len(view), rng).round().astype(int)
        frames = np.zeros((len(view), _FRAME_SIZE, _FRAME_SIZE), np.uint8)
        for frame, image, (left, top) in zip(frames, images[view], corners, strict=True):
            frame[top : top + _OBJECT_SIZE, left : left + _OBJECT_SIZE] = image
        result.append(Track(frames, (corners + _OBJECT_SIZE / 2) / _FRAME_SIZE, pose))
    return result


def _sample_random_walk(step_count: int, rng: np.random.Generator) -> Float[np.ndarray, "steps 2"]:
    limit = _FRAME_SIZE - _OBJECT_SIZE
    position = complex(*rng.uniform(0, limit, 2))
    heading = np.exp(1j * np.pi * rng.integers(16) / 8)
    path = []
    for turn in np.exp(1j * rng.choice(_TURN_ANGLES, step_count, p=_TURN_PROBABILITIES)):
        proposal = position + heading * turn
        is_inside = 0 <= proposal.real <= limit and 0 <= proposal.imag <= limit
        heading *= turn if is_inside else -1
        position += heading
        path.append((position.real, position.imag))
    return np.clip(path, 0, limit)


def read_images(path: str) -> UInt8[np.ndarray, "20 72 24 24"]:
    """Reads and shrinks `obj1__0.png` to `obj20__71.png`, at any depth in a directory or zip."""
    root = Path(path).expanduser()
    if not path or not root.exists():
        cause = f"{path!r} does not exist" if path else "This config needs COIL-20's images"
        raise ArgumentError("data", f"{cause}. {_REMEDY}.")
    if root.is_dir():
        files = {str(file): file.stat().st_size for file in root.rglob("*") if file.is_file()}
        return _decode_images(path, files, lambda name: Path(name).read_bytes())
    try:
        with zipfile.ZipFile(root) as archive:
            members = {member.filename: member.file_size for member in archive.infolist()}
            return _decode_images(path, members, archive.read)
    # An encrypted member raises RuntimeError.
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise ArgumentError("data", f"{path!r} is not a readable zip file. {_REMEDY}.") from error


def _decode_images(path: str, sizes: Mapping[str, int], read: Callable[[str], bytes]) -> np.ndarray:
    names: dict[tuple[int, int], str] = {}
    for name in sorted(sizes):
        match = _NAME.fullmatch(os.path.basename(name))
        if match and (first := names.setdefault((int(match[1]), int(match[2])), name)) != name:
            raise ArgumentError(
                "data", f"{path!r} has both {first!r} and {name!r}. {_REMEDY}, with no other copy."
            )
    if not names:
        raise ArgumentError(
            "data",
            f"{path!r} has no images named like obj1__0.png. {_REMEDY}, or use the preset mixed for"
            " other videos.",
        )
    expected = list(itertools.product(range(1, _OBJECT_COUNT + 1), range(_VIEW_COUNT)))
    if missing := [f"obj{key[0]}__{key[1]}.png" for key in expected if key not in names]:
        examples = ", ".join(missing[:3]) + (" and others" if len(missing) > 3 else "")
        raise ArgumentError(
            "data",
            f"{len(missing)} of COIL-20's {len(expected)} images are missing from {path!r}:"
            f" {examples}. {_REMEDY}, with all its images.",
        )

    def read_resized(name: str) -> np.ndarray:
        image = None
        if 0 < sizes[name] <= _MAX_IMAGE_BYTES:
            image = cv2.imdecode(np.frombuffer(read(name), np.uint8), cv2.IMREAD_GRAYSCALE)
        if image is None:
            raise UserError(f"{name!r} is not a readable image of at most 4 MB. Replace it.")
        return cv2.resize(image, (_OBJECT_SIZE, _OBJECT_SIZE), interpolation=cv2.INTER_AREA)

    images = [read_resized(names[key]) for key in expected]
    return np.reshape(images, (_OBJECT_COUNT, _VIEW_COUNT, _OBJECT_SIZE, _OBJECT_SIZE))
