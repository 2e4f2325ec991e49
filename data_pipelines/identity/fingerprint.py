"""A video's perceptual fingerprint: random projections of its thumbnails, as a time series.

Fingerprints are stored, so every constant here is part of the run, store and export formats.
"""

import contextlib
import functools
import hashlib
import itertools
import struct
import zlib
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from data_pipelines.decoding.base import VideoReader, resize_frame
from data_pipelines.errors import VideoDecodeError

SAMPLE_RATE = 12
# The columns of a sample.
LUMA, CHROMA, BRIGHTNESS = slice(0, 32), slice(32, 39), 39
_COLUMN_COUNT = 40
_MIN_FRAME_RATE, _MAX_FRAME_RATE = 1, 30
_THUMBNAIL_SIZE, _CHROMA_SIZE = 32, 8
_SMOOTHING_SECONDS = 0.04
_STEPS_PER_GRAY_LEVEL = 8
_FRAMES_PER_CHUNK = 256
_HEADER = struct.Struct("<2f")


class Signature(NamedTuple):
    """A decoded fingerprint.

    Attributes:
        samples: `SAMPLE_RATE` rows a second. The norm of a row's `LUMA` or `CHROMA` columns
            estimates the root mean square of that part of the thumbnail, in gray levels.
        duration: Seconds from the first frame to the last.
        frame_period: Seconds between frames.
    """

    samples: Float[np.ndarray, "time columns"]
    duration: float
    frame_period: float


def compute_fingerprint(reader: VideoReader) -> tuple[bytes, bool]:
    """Returns the fingerprint of the frames before any decode error, and whether there was none.

    The fingerprint is empty if no frame can be decoded.
    """
    frame_rate = min(reader.frame_rate, _MAX_FRAME_RATE)
    times = np.arange(int(reader.duration * frame_rate + 0.5) + 1) / frame_rate
    frames, chunks = reader.stream(times, 2 * _THUMBNAIL_SIZE), []
    while True:
        thumbnails = []
        with contextlib.suppress(VideoDecodeError):
            for frame in itertools.islice(frames, _FRAMES_PER_CHUNK):
                thumbnails.append(resize_frame(frame, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)))
        if not thumbnails:
            break
        chunks.append(_project_thumbnails(np.stack(thumbnails)))
    if not chunks:
        return b"", False
    frame_rate = max(frame_rate, _MIN_FRAME_RATE)  # Time-lapse video is compressed in time.
    rows = cv2.GaussianBlur(
        np.concatenate(chunks),
        (1, 0),
        sigmaX=0,
        sigmaY=_SMOOTHING_SECONDS * frame_rate,
        borderType=cv2.BORDER_REPLICATE,
    )
    duration = (len(rows) - 1) / frame_rate
    positions = np.arange(int(duration * SAMPLE_RATE + 1e-6) + 1) * frame_rate / SAMPLE_RATE
    signature = Signature(interpolate_rows(rows, positions), duration, 1 / frame_rate)
    return encode_fingerprint(signature), len(rows) == len(times)


def encode_fingerprint(signature: Signature) -> bytes:
    quantized = np.round(signature.samples * _STEPS_PER_GRAY_LEVEL).astype("<i2")
    deltas = np.diff(quantized, axis=0, prepend=np.int16(0))
    # Offsetting small deltas into the low byte, and grouping bytes by rank, compresses best.
    planes = (deltas + 128).astype("<i2").view(np.uint8).reshape(-1, 2).T
    header = _HEADER.pack(signature.duration, signature.frame_period)
    return header + zlib.compress(planes.tobytes())


def decode_fingerprint(fingerprint: bytes) -> Signature:
    planes = np.frombuffer(zlib.decompress(fingerprint[_HEADER.size :]), np.uint8).reshape(2, -1)
    deltas = np.ascontiguousarray(planes.T).view("<i2").reshape(-1, _COLUMN_COUNT) - 128
    samples = deltas.cumsum(0, np.float32) / _STEPS_PER_GRAY_LEVEL
    return Signature(samples, *_HEADER.unpack_from(fingerprint))


def read_duration(fingerprint: bytes) -> float:
    return _HEADER.unpack_from(fingerprint)[0]


def interpolate_rows(
    rows: Float[np.ndarray, "n d"], positions: Float[np.ndarray, "*m"]
) -> Float[np.ndarray, "*m d"]:
    """Returns the rows at fractional indices, by linear interpolation."""
    lower = positions.astype(int)
    upper, weight = np.minimum(lower + 1, len(rows) - 1), np.float32(positions - lower)[..., None]
    return rows[lower] * (1 - weight) + rows[upper] * weight


@functools.cache
def create_projection(input_size: int, output_size: int) -> Float[np.ndarray, "input output"]:
    """Returns a fixed matrix of random signs. NumPy's generators may change between releases."""
    count = input_size * output_size
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256().digest(count // 8), np.uint8))
    signs = bits.reshape(input_size, output_size).astype(np.float32) * 2 - 1
    return signs / np.float32(count**0.5)


def _project_thumbnails(rgb: UInt8[np.ndarray, "n h w 3"]) -> Float[np.ndarray, "n columns"]:
    count, factor = len(rgb), _THUMBNAIL_SIZE // _CHROMA_SIZE
    image = cv2.cvtColor(
        rgb.reshape(-1, _THUMBNAIL_SIZE, 3).astype(np.float32), cv2.COLOR_RGB2YCrCb
    )
    luma = image[..., 0].reshape(count, -1)
    small = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    chroma, brightness = small[..., 1:].reshape(count, -1), luma.mean(1, keepdims=True)
    return np.hstack(
        [
            (luma - brightness) @ create_projection(luma.shape[1], LUMA.stop),
            chroma @ create_projection(chroma.shape[1], CHROMA.stop - CHROMA.start),
            brightness,
        ]
    )
