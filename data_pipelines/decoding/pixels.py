"""Converts decoded frames to RGB, as a player displays them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from jaxtyping import Float, UInt16

from data_pipelines.decoding import intensity
from data_pipelines.decoding.base import Frame, compute_output_size, resize_frame
from data_pipelines.errors import VideoDecodeError

# Code points of ITU-T H.273: transfer functions and primaries, then matrices.
_PQ, _HLG, _BT709, _BT2020 = 16, 18, 1, 9
_SWSCALE_MATRICES = (0, 1, 2, 4, 5, 6, 7, 9)
_YCGCO, _BT2020_CONSTANT_LUMINANCE, _CHROMATICITY_DERIVED = 8, 10, (12, 13)
_UNSUPPORTED_MATRICES = {
    11: "SMPTE ST 2085",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-Re",
    17: "YCgCo-Ro",
}
_MAX_PIXEL_ASPECT = 8
# Light is measured in units of HDR's reference white, and mastered to this peak.
_WHITE_NITS, _PEAK_NITS = 203, 1000
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_BT2020_LUMA = np.array([[0.2627, 0.6780, 0.0593]])


class Geometry(NamedTuple):
    """How all of a stream's frames are displayed.

    Attributes:
        width, height: The size in square pixels, before `matrix` is applied.
        matrix: Sends (x, y) to (ax + cy, bx + dy), for [[a, b], [c, d]].
    """

    width: float
    height: int
    matrix: Float[np.ndarray, "2 2"]

    def orient_by(self, frame: av.VideoFrame) -> "Geometry":
        """Returns a copy with the display matrix of `frame`, if it has one."""
        data = frame.side_data.get("DISPLAYMATRIX")
        return self._replace(matrix=_parse_display_matrix(bytes(data))) if data else self


def read_geometry(stream: av.VideoStream) -> Geometry:
    """Returns the size and the orientation that the container declares."""
    aspect = float(stream.sample_aspect_ratio or 1)
    if not 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT:
        aspect = 1
    data = stream.cctx.coded_side_data.get("display_matrix")
    matrix = _parse_display_matrix(data) if data else np.eye(2)
    return Geometry(stream.cctx.width * aspect, stream.cctx.height, matrix)


def _parse_display_matrix(data: bytes) -> Float[np.ndarray, "2 2"]:
    return np.frombuffer(data, np.int32).reshape(3, 3)[:2, :2].astype(float)


class FrameConverter:
    """Converts a stream's frames, of any size, to upright RGB arrays of one shape.

    Args:
        path: The file, for error messages.
        geometry: The stream's size and orientation.
        short_side: The limit on the output's shorter side.
        get_range: Returns the whole video's intensity range. Called only for high-bit-depth data.
    """

    def __init__(
        self,
        path: str,
        geometry: Geometry,
        short_side: int | None,
        get_range: Callable[[], intensity.IntensityRange],
    ) -> None:
        self._path, self._matrix, self._get_range = path, geometry.matrix, get_range
        self._size = compute_output_size(geometry.width, geometry.height, short_side)
        self._reformat = functools.partial(VideoReformatter().reformat, threads=1)

    def __call__(self, frame: av.VideoFrame) -> Frame:
        if needs_intensity_range(frame):
            rgb = intensity.scale_to_rgb(extract_samples(frame), self._get_range())
            rgb = resize_frame(rgb, self._size)
        elif frame.color_trc in (_PQ, _HLG):
            rgb = self._convert_to_rgb(frame, "rgb48le")
            rgb = _apply_tone_mapping(rgb, frame.color_trc, frame.color_primaries)
        else:
            rgb = self._convert_to_rgb(frame, "rgb24")
        (a, b), (c, d) = self._matrix
        # Phones write reflections as well as rotations.
        if abs(b) > abs(a):
            rgb, a, d = rgb.swapaxes(0, 1), c, b
        return np.ascontiguousarray(rgb[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])

    def _convert_to_rgb(self, frame: av.VideoFrame, pixel_format: str) -> np.ndarray:
        tag, substitute = frame.colorspace, None
        if tag not in _SWSCALE_MATRICES and _has_chroma(frame):
            if name := _UNSUPPORTED_MATRICES.get(tag):
                raise VideoDecodeError(self._path, f"its color matrix, {name}, is not supported")
            if tag == _YCGCO:
                return self._convert_ycgco(
                    frame, np.uint8 if pixel_format == "rgb24" else np.uint16
                )
            substitute = _choose_substitute_matrix(tag, frame.color_primaries)
        return self._reformat(frame, *self._size, pixel_format, substitute).to_ndarray()

    def _convert_ycgco(self, frame: av.VideoFrame, dtype: type[np.integer]) -> np.ndarray:
        # With the same matrix on both sides, swscale only resamples the planes.
        planes = self._reformat(frame, *self._size, "yuv444p16le", "default", "default")
        luma, green, orange = np.moveaxis(planes.to_ndarray().astype(np.float32), -1, 0)
        green, orange = green - (128 << 8), orange - (128 << 8)
        rgb = np.dstack([luma - green + orange, luma + green, luma - green - orange])
        black, white = (0, 0xFFFF) if frame.color_range == ColorRange.JPEG else (16 << 8, 235 << 8)
        rgb = np.clip((rgb - black) / (white - black), 0, 1)
        return np.rint(rgb * np.iinfo(dtype).max).astype(dtype)


def needs_intensity_range(frame: av.VideoFrame) -> bool:
    """Returns whether `frame` is grayscale or Bayer over 8 bits or RGB over 10, and is not HDR."""
    return _is_high_depth(frame.format.name) and frame.color_trc not in (_PQ, _HLG)


def extract_samples(frame: av.VideoFrame) -> intensity.Samples:
    """Returns a high-bit-depth frame's samples, without alpha."""
    if "f32" not in frame.format.name:
        target = "rgb48le" if frame.format.is_rgb else "gray16le"
        full = ColorRange.JPEG
        frame = frame.reformat(format=target, src_color_range=full, dst_color_range=full, threads=1)
    samples = frame.to_ndarray()
    return samples if samples.ndim == 2 else samples[..., :3]


@functools.cache
def _is_high_depth(format_name: str) -> bool:
    pixel_format = av.VideoFormat(format_name)
    if pixel_format.is_bayer:
        return pixel_format.bits_per_pixel > 8
    bits = pixel_format.components[0].bits
    return bits > 10 if pixel_format.is_rgb else bits > 8 and len(pixel_format.components) < 3


def _has_chroma(frame: av.VideoFrame) -> bool:
    return not frame.format.is_rgb and len(frame.format.components) >= 3


def _choose_substitute_matrix(tag: int, primaries: int) -> str:
    """Constant luminance is approximated as non-constant, and a reserved tag means untagged."""
    if tag in _CHROMATICITY_DERIVED:
        return {_BT709: "itu709", _BT2020: "bt2020"}.get(primaries, "itu601")
    return "bt2020" if tag == _BT2020_CONSTANT_LUMINANCE else "itu601"


def _apply_tone_mapping(
    signal: UInt16[np.ndarray, "h w 3"], transfer: int, primaries: int
) -> Frame:
    """Maps PQ or HLG to standard dynamic range, compressing only the highlights."""
    light = _tabulate_transfer(transfer)[signal]
    if transfer == _HLG:  # Its signal is scene light, which a display raises to a gamma of 1.2.
        light *= cv2.transform(light, _BT2020_LUMA)[..., None] ** 0.2 * (_PEAK_NITS / _WHITE_NITS)
    if primaries == _BT2020:
        light = np.maximum(cv2.transform(light, _BT2020_TO_BT709), 0)
    # Reinhard's curve, on the brightest channel to preserve hue.
    peak = np.maximum(np.maximum(light[..., :1], light[..., 1:2]), light[..., 2:])
    light *= (1 + peak * (_WHITE_NITS / _PEAK_NITS) ** 2) / (1 + peak)
    return cv2.convertScaleAbs(cv2.pow(light, 1 / 2.4), alpha=255)


@functools.cache
def _tabulate_transfer(transfer: int) -> Float[np.ndarray, "65536"]:
    """Tabulates BT.2100's transfer functions."""
    x = np.linspace(0, 1, 1 << 16)
    if transfer == _HLG:
        high = (np.exp((x - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(x <= 0.5, x**2 / 3, high).astype(np.float32)
    root = x ** (1 / 78.84375)
    nits = 1e4 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    return (nits / _WHITE_NITS).astype(np.float32)
