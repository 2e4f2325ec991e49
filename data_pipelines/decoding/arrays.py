"""Videos that are arrays."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Int, UInt8

from data_pipelines.decoding import base

Pixels = UInt8[np.ndarray, "frames height width 3"]


@dataclasses.dataclass(frozen=True, eq=False)
class ArrayLocation:
    """An array of RGB frames, or a function that reads it on demand."""

    pixels: Pixels | Callable[[], Pixels]
    frame_rate: float

    def read_pixels(self) -> Pixels:
        return self.pixels() if callable(self.pixels) else self.pixels

    def open(self, path: str) -> base.VideoReader:
        return _ArrayReader(self.read_pixels(), self.frame_rate)


def hash_pixels(pixels: Pixels) -> str:
    """Returns a digest of the shape and the values of `pixels`."""
    digest = hashlib.sha256(repr(pixels.shape).encode())
    for frame in pixels:
        digest.update(np.ascontiguousarray(frame).data)
    return digest.hexdigest()[:32]


class _ArrayReader(base.ConstantRateReader):
    def __init__(self, pixels: Pixels, frame_rate: float) -> None:
        super().__init__(len(pixels), frame_rate)
        self._pixels = pixels

    def _read_frames(
        self, indices: Int[np.ndarray, " n"], short_side: int | None
    ) -> Iterator[base.Frame]:
        _, height, width, _ = self._pixels.shape
        size = base.compute_output_size(width, height, short_side)
        for index in indices:
            yield base.resize_frame(np.ascontiguousarray(self._pixels[index]), size)
