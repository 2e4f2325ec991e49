"""Winograd and Fourier transforms, which reduce the multiplications of a 1D convolution."""

import functools
from typing import NamedTuple

import numpy as np

# Interpolation points. Magnitudes near 1 limit rounding error; opposite pairs give sparse matrices.
_POINTS = {3: (0, 1, -1), 5: (0, 0.625, -0.625, 1.5, -1.5)}


class Transform(NamedTuple):
    """Correlating a window `x` with a kernel `k` is `output.T @ ((data @ x) * (kernel @ k))`."""

    data: np.ndarray
    kernel: np.ndarray
    output: np.ndarray


@functools.cache
def get_winograd(tile: int) -> Transform:
    """Returns F(`tile`, 3) of Lavin and Gray (2016), for a `tile` of 2 or 4."""

    def create_vandermonde(terms: int) -> np.ndarray:
        """Maps a polynomial's coefficients to its values at `_POINTS` and at infinity."""
        return np.vstack([np.vander(_POINTS[tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    data = np.linalg.inv(create_vandermonde(tile + 2)).T.round(12)
    return Transform(data, create_vandermonde(3), create_vandermonde(tile))


@functools.cache
def get_fourier(length: int, size: int) -> Transform:
    """Returns a DFT for all `length` outputs of an axis, at about 1.5 multiplications each.

    The period includes the zero padding, and each complex product takes three real ones.
    """
    period = length + size // 2
    rows = []
    for frequency in range(period // 2 + 1):
        e = np.exp(-2j * np.pi * frequency * np.arange(length) / period)
        h = np.exp(2j * np.pi * frequency * (np.arange(size) - size // 2) / period)
        if 2 * frequency % period == 0:
            rows.append((e.real, h.real, e.real / period))
        else:
            rows.append((e.real + e.imag, h.real, 2 / period * (e.real + e.imag)))
            rows.append((e.real, h.imag - h.real, 2 / period * e.imag))
            rows.append((e.imag, h.real + h.imag, -2 / period * e.real))
    return Transform(*map(np.array, zip(*rows, strict=True)))
