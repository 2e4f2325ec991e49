"""Frames and filters as PNG images."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float, UInt8

_PAGE_WIDTH = 1060
_GAP = 3


def encode_png(image: Float[np.ndarray, "h w c"]) -> bytes:
    """Encodes a grayscale or RGB image with values from 0 to 1."""
    pixels = (255 * image[..., ::-1].clip(0, 1)).round().astype(np.uint8)
    return cv2.imencode(".png", pixels)[1].tobytes()


def render_grid(cells: Float[np.ndarray, "rows columns h w c"], group_count: int = 1) -> bytes:
    """Tiles images to the page width, with wider gaps between `group_count` groups of columns."""
    row_count, column_count, size = cells.shape[:3]
    side = min(96, max(8, (_PAGE_WIDTH - 4 * _GAP * group_count) // column_count - _GAP))
    # Upscaling without smoothing shows the resolution that the encoder receives.
    method = cv2.INTER_NEAREST_EXACT if size < side else cv2.INTER_AREA
    pitch = side + _GAP
    width = column_count * pitch + 4 * _GAP * (group_count - 1)
    grid = np.ones((row_count * pitch, width, cells.shape[-1]))
    for row, column in np.ndindex(row_count, column_count):
        top, left = row * pitch, column * pitch + 4 * _GAP * (column * group_count // column_count)
        cell = cv2.resize(cells[row, column].astype(np.float32), (side, side), interpolation=method)
        grid[top : top + side, left : left + side] = cell.reshape(side, side, -1)
    return encode_png(grid)


def render_strip(frames: Sequence[UInt8[np.ndarray, "h w 3"]]) -> bytes:
    """Joins frames from left to right, at the size of the first."""
    resized = [cv2.resize(frame, frames[0].shape[1::-1]) for frame in frames]
    padded = [np.pad(frame, ((0, 0), (0, 1), (0, 0)), constant_values=255) for frame in resized]
    return encode_png(np.hstack(padded)[:, :-1] / 255)


def normalize_signed(values: Float[np.ndarray, "... h w c"]) -> Float[np.ndarray, "... h w c"]:
    """Scales each signed image to the range 0 to 1, with zero at 0.5."""
    return 0.5 + values / (2 * np.abs(values).max((-3, -2, -1), keepdims=True) + 1e-12)
