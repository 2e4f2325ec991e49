"""Videos that are stored as one image for each frame."""

import abc
import contextlib
import functools
import hashlib
import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Int
from PIL import Image

from data_pipelines.decoding import base, caching, directories, intensity, tiffs
from data_pipelines.decoding.base import Frame
from data_pipelines.errors import VideoDecodeError


class ImageSequence(NamedTuple):
    """A video that is a sequence of numbered images, at the frame rate `rate`.

    Its path is a directory with one sequence, or a directory joined with a sequence's pattern.
    """

    frame_rate: float

    def list_files(self, path: str) -> list[str]:
        """Returns the paths of the video's images in playback order."""
        return directories.list_sequence_files(path)

    def open(self, path: str) -> base.ConstantRateReader:
        with base.translate_decode_errors(path, OSError):
            files = self.list_files(path)
        if not files:
            raise VideoDecodeError(path, "it is not one sequence of numbered images")
        return _ImageFileReader(path, files, self.frame_rate)


class TiffStack(NamedTuple):
    """A video that is a multi-page TIFF file, at the frame rate `rate`."""

    frame_rate: float

    def list_files(self, path: str) -> list[str]:
        """Returns the video's one file."""
        return [path]

    def open(self, path: str) -> base.ConstantRateReader:
        return _TiffStackReader(path, self.frame_rate)


class _ImageReader(base.ConstantRateReader):
    """Images of any bit depth. The first sets the shape, and all share one intensity range."""

    def __init__(self, path: str, frame_count: int, frame_rate: float) -> None:
        super().__init__(frame_count, frame_rate)
        self._path = path

    @abc.abstractmethod
    def _read_samples(self, index: int) -> intensity.Samples:
        """Raises `VideoDecodeError` for a damaged image, and `OSError` if it cannot be read."""

    @abc.abstractmethod
    def _hash_version(self) -> bytes:
        """Returns a digest that changes when any image does."""

    def _read_frames(
        self, indices: Int[np.ndarray, " n"], short_side: int | None
    ) -> Iterator[Frame]:
        first = self._read_frame(0)
        size = base.compute_output_size(first.shape[1], first.shape[0], short_side)
        return (base.resize_frame(self._read_frame(n) if n else first, size) for n in indices)

    def _read_frame(self, index: int) -> Frame:
        with base.translate_decode_errors(self._path, OSError):
            samples = self._read_samples(index)
            if samples.dtype == np.uint8:
                return intensity.expand_to_rgb(samples)
            return intensity.scale_to_rgb(samples, self._intensity_range)

    @functools.cached_property
    def _intensity_range(self) -> intensity.IntensityRange:
        def read_high_depth_frames() -> Iterator[intensity.Samples]:
            for index in range(self.frame_count):
                try:
                    samples = self._read_samples(index)
                except VideoDecodeError as error:
                    if isinstance(error.__cause__, OSError) and error.__cause__.errno:
                        raise  # An I/O error may be transient, and the range would be cached.
                    continue  # A damaged image fails only the reads that include it.
                if samples.dtype != np.uint8:
                    yield samples

        return caching.get_or_compute(
            "image range",
            self._hash_version(),
            lambda: intensity.measure_range(read_high_depth_frames()),
        )


class EncodedImagesReader(_ImageReader):
    """Encoded images, which `read` returns by index. The first sets the shape."""

    def __init__(
        self, path: str, frame_count: int, frame_rate: float, read: Callable[[int], bytes]
    ) -> None:
        super().__init__(path, frame_count, frame_rate)
        self._read_bytes = read

    def _hash_version(self) -> bytes:
        digest = hashlib.sha256()
        for index in range(self.frame_count):
            digest.update(self._read_bytes(index))
        return digest.digest()

    def _read_samples(self, index: int) -> intensity.Samples:
        data = self._read_bytes(index)
        failure = VideoDecodeError(self._path, f"its frame {index + 1} is not a readable image")
        if data.startswith(tiffs.SIGNATURES):
            try:
                with contextlib.closing(tiffs.TiffReader(self._path, io.BytesIO(data))) as reader:
                    return reader.read_frame(reader.read_layout(), 0)
            except VideoDecodeError as error:
                raise VideoDecodeError(self._path, f"{failure.reason}: {error.reason}") from error
        try:
            with warnings.catch_warnings(action="ignore"):  # `check_size` is stricter than PIL.
                base.check_size(self._path, *Image.open(io.BytesIO(data)).size)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise failure from error
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        if (image := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
            raise failure
        return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


class _ImageFileReader(EncodedImagesReader):
    def __init__(self, path: str, files: Sequence[str], frame_rate: float) -> None:
        super().__init__(
            path, len(files), frame_rate, lambda index: Path(files[index]).read_bytes()
        )
        self._files = files

    def _hash_version(self) -> bytes:
        return caching.hash_file_versions(filter(os.path.exists, self._files))


class _TiffStackReader(_ImageReader):
    def __init__(self, path: str, frame_rate: float) -> None:
        with base.translate_decode_errors(path, OSError):
            self._layout = tiffs.load_layout(path)
        super().__init__(path, len(self._layout.offsets), frame_rate)
        self._reader = tiffs.TiffReader(path, path)

    def close(self) -> None:
        self._reader.close()

    def _hash_version(self) -> bytes:
        return caching.hash_file_versions([self._path])

    def _read_samples(self, index: int) -> intensity.Samples:
        return self._reader.read_frame(self._layout, index)
