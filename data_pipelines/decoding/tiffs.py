"""Reads the frames of a TIFF file, which has one or many."""

import contextlib
import functools
import logging
import math
from typing import IO, NamedTuple

import cv2
import numpy as np
import tifffile
from jaxtyping import Int
from tifffile import PHOTOMETRIC

from data_pipelines.decoding import base, caching
from data_pipelines.decoding.intensity import Samples
from data_pipelines.errors import VideoDecodeError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_CHANNELS = 3
# For each value of the Orientation tag: whether to transpose, then the row and column steps.
_ORIENTATIONS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
# Its warnings about private tags would repeat for every training example.
logging.getLogger("tifffile").setLevel(logging.ERROR)


class Layout(NamedTuple):
    """The file offset of each plane of each frame.

    Attributes:
        offsets: The byte offset of each plane's directory, or of its samples if `is_contiguous`.
        is_contiguous: Whether the planes follow the first directory and have none of their own,
            as in ImageJ's files over 4 GB.
    """

    offsets: Int[np.ndarray, "frames channels slices"]
    is_contiguous: bool = False


def has_tiff_extension(name: str) -> bool:
    return name.lower().endswith((".tif", ".tiff", ".btf", ".tf8"))


def read_layout(path: str) -> Layout:
    with contextlib.closing(TiffReader(path, path)) as reader:
        return reader.read_layout()


def load_layout(path: str) -> Layout:
    """Returns `read_layout(path)`, computed once for each version of the file."""
    version = caching.hash_file_versions([path])
    return caching.get_or_compute("TIFF layout", version, lambda: read_layout(path))


class TiffReader:
    """An open TIFF file. Raises `VideoDecodeError`, naming `path`, for any failure."""

    def __init__(self, path: str, source: str | IO[bytes]) -> None:
        self._path = path
        # tifffile and its codecs have no common exception class.
        with base.translate_decode_errors(path, Exception):
            # By default, tifffile opens the other files of a multi-file OME data set.
            self._file = tifffile.TiffFile(source, _multifile=False)

    def close(self) -> None:
        self._file.close()

    def read_layout(self) -> Layout:
        """Arranges the planes by their ImageJ, OME or tifffile axes, or else one to a frame."""
        file = self._file
        with base.translate_decode_errors(self._path, Exception):
            first = file.pages.first
            if not (file.pages.is_multipage or file.is_imagej or file.is_shaped or file.is_stk):
                return Layout(np.full((1, 1, 1), first.offset))
            series = file.series[0]
            axes, shape = series.axes[: -first.ndim], series.shape[: -first.ndim]
            if series.is_truncated and series.dataoffset is not None:
                offsets = series.dataoffset + first.nbytes * np.arange(math.prod(shape))
                return Layout(_arrange_planes(offsets.reshape(shape), axes), is_contiguous=True)
            is_hyperstack = len(axes) > 1 or axes == "C"
            present = [page.offset for page in series if page is not None] if is_hyperstack else []
            if len(present) == math.prod(shape):
                return Layout(_arrange_planes(np.reshape(present, shape), axes))
            pages = (page.aspage() for page in file.pages)
            full_size = [page.offset for page in pages if not (page.is_reduced or page.is_mask)]
            return Layout(np.reshape(full_size or [first.offset], (-1, 1, 1)))

    def read_frame(self, layout: Layout, frame_index: int) -> Samples:
        """Returns a frame, with its slices reduced to their maximum and its channels as RGB."""
        if (channel_count := layout.offsets.shape[1]) > _MAX_CHANNELS:
            reason = f"it has {channel_count} channels, and at most {_MAX_CHANNELS} are supported"
            raise VideoDecodeError(self._path, reason)
        channels = []
        with base.translate_decode_errors(self._path, Exception):
            for offsets in layout.offsets[frame_index].tolist():
                planes = (self._read_plane(offset, layout.is_contiguous) for offset in offsets)
                channels.append(functools.reduce(np.maximum, planes))
            return channels[0] if channel_count == 1 else _pad_to_rgb(np.dstack(channels))

    def _read_plane(self, offset: int, is_contiguous: bool) -> Samples:
        file = self._file
        page = file.pages.first
        file.filehandle.seek(offset)
        if not is_contiguous:
            page = tifffile.TiffPage(file, index=0)
        base.check_size(self._path, page.imagewidth, page.imagelength)
        if page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1 or not page.size:
            raise VideoDecodeError(self._path, "its samples are not a 2D array of real numbers")
        if is_contiguous:
            dtype = page.dtype.newbyteorder(file.byteorder)
            samples = file.filehandle.read_array(dtype, page.size).reshape(page.shape)
        else:
            samples = page.asarray(maxworkers=1)
        samples = _interpret_colors(
            np.moveaxis(samples, 0, -1) if page.axes[0] == "S" else samples, page
        )
        transpose, rows, columns = _ORIENTATIONS.get(page.tags.valueof(274), (False, 1, 1))
        return (samples.swapaxes(0, 1) if transpose else samples)[::rows, ::columns]


def _arrange_planes(offsets: np.ndarray, axes: str) -> Int[np.ndarray, "frames channels slices"]:
    """Time is the T axis, or else the first that is not C, or else a C too long to be colors."""
    others = [index for index, axis in enumerate(axes) if axis != "C"]
    if not others and offsets.size > _MAX_CHANNELS:
        return offsets.reshape(-1, 1, 1)
    time_axis = [axes.index("T")] if "T" in axes else others[:1]
    channel_axis = [axes.index("C")] if "C" in axes else []
    sizes = [math.prod(offsets.shape[i] for i in axis) for axis in (time_axis, channel_axis)]
    leading = time_axis + channel_axis
    return np.moveaxis(offsets, leading, range(len(leading))).reshape(*sizes, -1)


def _interpret_colors(samples: np.ndarray, page: tifffile.TiffPage) -> Samples:
    """Applies the photometric interpretation, and drops alpha."""
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        colors = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        indices = samples if samples.ndim == 2 else samples[..., 0]
        return colors.astype(np.uint8).take(indices, axis=0)
    if page.bitspersample < 8:
        samples = samples.astype(np.uint8) * (255 // (2**page.bitspersample - 1))
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        samples = -samples if samples.dtype.kind == "f" else ~samples
    if samples.ndim == 2:
        return samples
    if page.photometric == PHOTOMETRIC.SEPARATED:  # CMYK
        light = ~samples
        return (light[..., :3] * (light[..., 3:4] / np.iinfo(light.dtype).max)).astype(light.dtype)
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression != tifffile.COMPRESSION.JPEG:
        return cv2.cvtColor(samples[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    return samples[..., 0] if samples.shape[2] == 2 else samples[..., :3]


def _pad_to_rgb(channels: np.ndarray) -> Samples:
    """Fills a missing blue channel with the minimum, which leaves the intensity range unchanged."""
    if channels.shape[2] >= 3:
        return channels[..., :3]
    return np.dstack([channels, np.full_like(channels[..., 0], np.nanmin(channels))])
