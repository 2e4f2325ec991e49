"""Reads a whole video into memory."""

import contextlib
import os

import numpy as np
from jaxtyping import UInt8

from data_pipelines.decoding import tiffs
from data_pipelines.decoding.images import TiffStack
from data_pipelines.decoding.video_file import VideoFile
from data_pipelines.errors import VideoDecodeError


def read_video(path: str | os.PathLike[str]) -> UInt8[np.ndarray, "frames height width 3"]:
    """Decodes a whole video, as `docs/reference/decoding.md` describes.

    Args:
        path: A video file or TIFF stack.

    Returns:
        All its frames in RGB.

    Raises:
        VideoDecodeError: If the file is missing or has no decodable frame.
    """
    path = os.fspath(path)
    if tiffs.has_tiff_extension(path):
        with contextlib.closing(TiffStack(frame_rate=1).open(path)) as stack:
            frames = stack.read_frames(np.arange(stack.frame_count), None)
    else:
        with contextlib.closing(VideoFile(path)) as file:
            frames = list(file.decode_all_frames())
    if not frames:
        raise VideoDecodeError(path, "none of its frames can be decoded")
    return np.stack(frames)
