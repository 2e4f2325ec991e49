"""Selects the CPU convolution's algorithm for each axis, and its chunk size."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from temporal_jax.layers.convolution.fast_transforms import Transform, get_fourier, get_winograd
from temporal_jax.layers.convolution.patches import Shape3D, count_outputs, find_divisor

# Costs of a forward and backward pass, in multiply-adds of a large matrix product. They are fitted
# to timings of the backbones' layers.
_PATCH_COST, _OUTPUT_COST, _WEIGHT_COST, _TRANSFORM_COST = 50, 40, 150, 40_000_000
_CHUNK_FLOATS = 3 << 20


class Axis(NamedTuple):
    """One axis of a convolution, whose outputs are computed in tiles of `tile`.

    With a tile of 1, each output's window is gathered into the channels. Otherwise a transform
    turns each tile's window into terms, and each term has its own matrix product.
    """

    length: int
    size: int
    stride: int
    tile: int = 1

    @property
    def transform(self) -> Transform | None:
        if self.tile == 1:
            return None
        return get_fourier(self.length, self.size) if self.is_fourier else get_winograd(self.tile)

    @property
    def is_fourier(self) -> bool:
        """Whether the axis is one Fourier tile, because `size` is too large for Winograd."""
        return self.tile > 1 and self.size > 3

    @property
    def output_count(self) -> int:
        return count_outputs(self.length, self.stride)

    @property
    def tile_count(self) -> int:
        return count_outputs(self.output_count, self.tile)

    @property
    def active_taps(self) -> range:
        """The kernel taps that overlap the input. On a short axis, others read only padding."""
        center = self.size // 2
        if self.transform:
            return range(self.size)
        start = max(0, center - (self.output_count - 1) * self.stride)
        return range(start, min(self.size, center + self.length))

    @property
    def padding_before(self) -> int:
        return 0 if self.is_fourier else self.size // 2 - self.active_taps.start

    @property
    def padding_after(self) -> int:
        return self.get_input_length(self.tile_count) - self.length - self.padding_before

    @property
    def window(self) -> int:
        return self.length if self.is_fourier else self.tile + len(self.active_taps) - 1

    @property
    def step(self) -> int:
        return self.tile * self.stride

    def get_input_length(self, tile_count: int) -> int:
        """Returns the length of the padded input that `tile_count` tiles read."""
        return (tile_count - 1) * self.step + self.window


class Plan(NamedTuple):
    """A layer's time, height and width axes, clip count, and input and output channels."""

    axes: tuple[Axis, ...]
    clips: int
    channels: int
    features: int

    @property
    def transforms(self) -> list[tuple[int, Axis, Transform]]:
        """The transformed axes, each with its negative index in `[..., T, H, W, C]`."""
        return [(i, a, a.transform) for i, a in enumerate(self.axes, -4) if a.transform]

    @property
    def is_pointwise(self) -> bool:
        return all(axis.window == 1 for axis in self.axes)

    @property
    def product_shape(self) -> Shape3D:
        """The batch size, row count and contraction size of the matrix products."""
        terms = math.prod(len(a.transform.data) for a in self.axes if a.transform)
        depth = math.prod(a.window for a in self.axes if not a.transform) * self.channels
        return terms, self.clips * math.prod(a.tile_count for a in self.axes), depth

    @property
    def cost(self) -> int:
        terms, rows, depth = self.product_shape
        cost = terms * rows * depth * (self.features + _PATCH_COST)
        if self.transforms:
            cost += terms * self.features * (_OUTPUT_COST * rows + _WEIGHT_COST * depth)
        return cost + _TRANSFORM_COST * len(self.transforms)

    @property
    def chunk(self) -> tuple[int, int]:
        """The numbers of clips and of tile rows that fit in the cache together."""
        (terms, rows, depth), height = self.product_shape, self.axes[1].tile_count
        if self.is_pointwise:
            return self.clips, height
        # Each chunk also reads the kernel and updates its gradient. Larger chunks amortize that.
        budget = max(_CHUNK_FLOATS, 2 * terms * depth * self.features)
        row_limit = budget * self.clips * height // max(1, terms * rows * (depth + self.features))
        return find_divisor(self.clips, row_limit // height), find_divisor(height, row_limit)


def enumerate_plans(
    shape: tuple[int, ...], kernel_shape: tuple[int, ...], strides: Shape3D
) -> Iterator[Plan]:
    """Yields each plan that convolves `[clips, T, H, W, C]` with a `[kt, kh, kw, C, O]` kernel."""
    options = []
    for index, axis in enumerate(map(Axis, shape[1:4], kernel_shape[:3], strides)):
        tiles = [1]
        if axis.stride == 1 and axis.length > 1:
            tiles += [2, 4] if axis.size == 3 else [axis.length] * (axis.size > 3 and not index)
        options.append([axis._replace(tile=tile) for tile in tiles])
    return (Plan(axes, shape[0], *kernel_shape[3:]) for axes in itertools.product(*options))


def select_plan(shape: tuple[int, ...], kernel_shape: tuple[int, ...], strides: Shape3D) -> Plan:
    """Returns the plan of lowest `cost`. It depends only on shapes, so results are reproducible."""
    return min(enumerate_plans(shape, kernel_shape, strides), key=lambda plan: plan.cost)
