"""Maps high-bit-depth samples, which rarely fill their type's range, to 8-bit RGB."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Real

from data_pipelines.decoding.base import Frame

# Grayscale [height, width], or RGB [height, width, 3].
Samples = Real[np.ndarray, "height width *channels"]


class IntensityRange(NamedTuple):
    """The sample values that map to 0 and 255."""

    low: float
    high: float


def measure_range(frames: Iterable[Samples]) -> IntensityRange:
    """Returns the range of the finite samples in all `frames`, with outliers limited.

    Hot and dead pixels may extend the range of the 3x3 median by at most its span on each side.
    """
    low = median_low = math.inf
    high = median_high = -math.inf
    for samples in frames:
        if samples.dtype != np.uint16:  # The median filter takes only uint16 and float32.
            finite = np.isfinite(samples)
            if not finite.any():
                continue
            samples = np.where(finite, samples, samples[finite].min())
        low, high = min(low, float(samples.min())), max(high, float(samples.max()))
        median = cv2.medianBlur(samples if samples.dtype == np.uint16 else samples.astype("f4"), 3)
        median_low = min(median_low, float(median.min()))
        median_high = max(median_high, float(median.max()))
    if (span := median_high - median_low) > 0:
        low, high = max(low, median_low - span), min(high, median_high + span)
    return IntensityRange(low, high) if low <= high else IntensityRange(0, 0)


def scale_to_rgb(samples: Samples, limits: IntensityRange) -> Frame:
    """Maps `limits` linearly to 0-255. NaN, and all samples of an empty range, map to 0."""
    scale = 255 / (limits.high - limits.low) if limits.high > limits.low else 0
    precision = np.promote_types(samples.dtype, np.float32)
    levels = (np.clip(samples.astype(precision), *limits) - limits.low) * scale
    return expand_to_rgb(np.rint(np.fmax(levels, 0)).astype(np.uint8))


def expand_to_rgb(samples: Samples) -> Frame:
    """Returns 8-bit grayscale or RGB `samples` as contiguous RGB."""
    if samples.ndim == 2:
        return cv2.cvtColor(samples, cv2.COLOR_GRAY2RGB)
    return np.ascontiguousarray(samples)
