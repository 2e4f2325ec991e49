"""Selects the frames and the crop of a clip."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import cv2
import numpy as np
from annotated_types import Gt, Interval
from jaxtyping import Float, Int, UInt8

from data_pipelines.views import Draw, Views

# Clips start on a sample grid this many times finer than `clip.fps`, which bounds the cache.
_OVERSAMPLING = 2
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
# From this ratio of stored to requested frame rate, timing jitter is as small as in the original.
_MIN_RATE_RATIO = 3

Box = tuple[int, int, int, int]
WHOLE_FRAME = (0.0, 0.0, 1.0, 1.0)
_MIN_REGION_FRACTION = 0.01


@dataclasses.dataclass(frozen=True)
class ClipConfig:
    """The shape of one clip.

    Attributes:
        frames: Its frame count.
        size: Its height and width.
        fps: Its frame rate.
        min_crop_area: The smallest fraction of the inference crop that a training crop covers.
        random_crop: False trains on the inference crop.
        max_aspect: The largest factor between the aspect ratios of the two crops.
        crop: The part that inference resizes to a square: the `full` frame, or its largest
            `center` square.
        region: The region of interest, which replaces the frame in training and inference: its
            left, top, right and bottom edges, as fractions of the width and the height.
        sampling: How inference samples a video, segment or window. `dense` averages up to ten clips
            at `fps`. `sparse` spreads the frames of one clip evenly over all of it.
    """

    frames: Annotated[int, Interval(ge=1, le=1024)]
    size: Annotated[int, Interval(ge=8, le=2048)]
    fps: Annotated[float, Gt(0), Interval(le=1000)]
    min_crop_area: Annotated[float, Interval(gt=0, le=1)] = 1.0
    random_crop: bool = False
    max_aspect: Annotated[float, Interval(ge=1, le=16)] = 4 / 3
    crop: Literal["full", "center"] = "full"
    region: tuple[float, float, float, float] = WHOLE_FRAME
    sampling: Literal["dense", "sparse"] = "dense"

    def __post_init__(self) -> None:
        left, top, right, bottom = self.region
        is_inside = all(0 <= edge <= 1 for edge in self.region)
        if not is_inside or min(right - left, bottom - top) < _MIN_REGION_FRACTION - 1e-9:
            raise ValueError(
                f"region={self.region} must be the left, top, right and bottom edges as fractions"
                f" from 0 to 1, at least {_MIN_REGION_FRACTION} apart"
            )

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.frames, self.size, self.size, 3

    @property
    def short_side(self) -> int:
        """The size at which whole frames are decoded: 256 for 224-pixel clips without `region`."""
        left, top, right, bottom = self.region
        return math.ceil(round(self.size * 8 / 7 / min(right - left, bottom - top), 6))


@dataclasses.dataclass(frozen=True)
class StoreResolution:
    """The temporal and spatial resolution of stored videos.

    Attributes:
        fps: The frame rate.
        short_side: The maximum size of a frame's shorter side, in pixels.
        min_frames: The frame count of a video that would have fewer frames at `fps`.
    """

    fps: float
    short_side: int
    min_frames: int

    @staticmethod
    def from_clip(clip: ClipConfig, clip_count: int) -> "StoreResolution":
        return StoreResolution(clip.fps, clip.short_side, clip_count * clip.frames)

    def satisfies_resolution(self, required_resolution: "StoreResolution") -> bool:
        """Returns whether the stored frames give evenly spaced clips at `required_resolution`."""
        ratio = self.fps / required_resolution.fps
        is_even = ratio >= _MIN_RATE_RATIO or (ratio > 0.5 and math.isclose(ratio, round(ratio)))
        return (
            is_even
            and self.short_side >= required_resolution.short_side
            and self.min_frames >= required_resolution.min_frames
        )

    def compute_sample_grid(self, duration: float) -> tuple[int, float]:
        """Returns the sample count and the sample rate for a video of `duration` seconds.

        A short video is sampled at a higher rate. Frames repeat only if it has too few, and it is
        never looped.
        """
        if self.is_too_short(duration):
            return self.min_frames, (self.min_frames - 1) / max(duration, 1e-6)
        return math.floor(duration * self.fps + 1e-6) + 1, self.fps

    def is_too_short(self, duration: float) -> bool:
        return duration * self.fps + 1e-6 < self.min_frames - 1

    def __str__(self) -> str:
        return (
            f"{self.fps:g} frames a second, {self.short_side} pixels and at least"
            f" {self.min_frames} frames a video"
        )


def compute_sample_grid(duration: float, clip: ClipConfig, clip_count: int) -> tuple[int, float]:
    """Returns the sample count and the sample rate of the grid on which clips are sampled."""
    return get_sample_resolution(clip, clip_count).compute_sample_grid(duration)


def get_sample_resolution(clip: ClipConfig, clip_count: int) -> StoreResolution:
    frame_count = clip_count * clip.frames
    return StoreResolution(clip.fps * _OVERSAMPLING, clip.short_side, frame_count * _OVERSAMPLING)


def sample_clip_indices(
    count: int, clip: ClipConfig, views: Views, rng: np.random.Generator
) -> Draw:
    """Returns a draw of sample indices, at a random offset among `count` samples."""
    frames, label, extras = Draw(*views.draw(clip.frames, (count - 1) // _OVERSAMPLING + 1, rng))
    offsets = (frames - frames.min()) * _OVERSAMPLING
    return Draw(rng.integers(count - offsets.max()) + offsets, label, extras)


def get_centered_clip_indices(
    count: int, clip: ClipConfig, centers: Float[np.ndarray, " clips"]
) -> Int[np.ndarray, "clips frames"]:
    """Returns the sample indices of clips around `centers`, shifted to lie within the video."""
    offsets = np.arange(clip.frames) * _OVERSAMPLING
    starts = np.round(centers - offsets[-1] / 2).clip(0, count - 1 - offsets[-1])
    return starts.astype(int)[:, None] + offsets


def get_uniform_clip_indices(
    count: int, clip: ClipConfig, clip_count: int
) -> Int[np.ndarray, "clips frames"]:
    """Returns the sample indices of evenly spaced clips. A single clip is centered."""
    if clip.sampling == "sparse":
        return (get_sparse_fractions(clip, clip_count) * count).astype(int)
    offsets = np.arange(clip.frames) * _OVERSAMPLING
    fractions = np.linspace(0, 1, clip_count) if clip_count > 1 else np.array([0.5])
    return np.round(fractions * (count - 1 - offsets[-1])).astype(int)[:, None] + offsets


def get_sparse_fractions(clip: ClipConfig, clip_count: int) -> Float[np.ndarray, "clips frames"]:
    """Returns times from 0 to 1. Each clip has one frame in each of `frames` equal intervals."""
    total = clip.frames * clip_count
    return (np.arange(0.5, total) / total).reshape(clip.frames, clip_count).T


def crop_region(frame: np.ndarray, region: tuple[float, float, float, float]) -> np.ndarray:
    """Returns the pixels of `frame` within `region`, and at least one."""
    if region == WHOLE_FRAME:
        return frame
    height, width = frame.shape[:2]
    left, top, right, bottom = map(round, np.multiply(region, [width, height] * 2).tolist())
    left, top = min(left, width - 1), min(top, height - 1)
    return frame[top : max(bottom, top + 1), left : max(right, left + 1)]


def get_square_box(height: int, width: int, offset_fraction: float) -> Box:
    """Returns the top, left, height and width of the largest square, at an offset from 0 to 1."""
    side = min(height, width)
    return int((height - side) * offset_fraction), int((width - side) * offset_fraction), side, side


def get_inference_box(height: int, width: int, clip: ClipConfig) -> Box:
    """Returns the region of a frame that `clip.crop` selects."""
    return (0, 0, height, width) if clip.crop == "full" else get_square_box(height, width, 0.5)


def sample_crop_box(height: int, width: int, clip: ClipConfig, rng: np.random.Generator) -> Box:
    """Returns a box of random area, shape and position."""
    scale = math.sqrt(rng.uniform(clip.min_crop_area, 1))
    aspect_factor = clip.max_aspect ** rng.uniform(-0.5, 0.5)
    _, _, base_height, base_width = get_inference_box(height, width, clip)
    h = min(height, math.ceil(base_height * scale / aspect_factor))
    w = min(width, math.ceil(base_width * scale * aspect_factor))
    return int(rng.integers(height - h + 1)), int(rng.integers(width - w + 1)), h, w


def crop_and_resize(
    frames: Iterable[np.ndarray],
    augmentation_groups: Sequence[int],
    clip: ClipConfig,
    rng: np.random.Generator | None = None,
    offset_fraction: float | None = None,
) -> UInt8[np.ndarray, "clips frames size size 3"]:
    """Crops one box within `clip.region` from all the frames of each clip, and resizes it.

    Clips in the same augmentation group share a box. Without `rng`, it is the inference box, or the
    square at `offset_fraction`. Frames are consumed one at a time, while they are in the CPU cache.
    """
    result = np.empty((len(augmentation_groups) * clip.frames, *clip.shape[1:]), np.uint8)
    boxes: dict[tuple[int, int, int], Box] = {}
    for index, (frame, output) in enumerate(zip(frames, result, strict=True)):
        frame = crop_region(frame, clip.region)
        if index % clip.frames == 0:
            height, width = frame.shape[:2]
            if (key := (augmentation_groups[index // clip.frames], height, width)) not in boxes:
                if rng is not None and clip.random_crop:
                    boxes[key] = sample_crop_box(height, width, clip, rng)
                elif offset_fraction is None:
                    boxes[key] = get_inference_box(height, width, clip)
                else:
                    boxes[key] = get_square_box(height, width, offset_fraction)
            top, left, h, w = boxes[key]
            x, y = w / clip.size, h / clip.size
            to_source = np.array([[x, 0, left + (x - 1) / 2], [0, y, top + (y - 1) / 2]])
        # The same bilinear resize as `cv2.resize`, but faster in OpenCV 5.
        cv2.warpAffine(
            frame, to_source, output.shape[:2], output, _WARP_FLAGS, cv2.BORDER_REPLICATE
        )
    return result.reshape(len(augmentation_groups), *clip.shape)
