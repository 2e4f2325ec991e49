"""Flips and color augmentation, sampled for each clip and constant within it."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from temporal_jax.encoders import to_unit_range
from temporal_jax.numeric_types import UnitInterval

_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
# The index of each random number is fixed, so that a resumed run gets the same augmentations.
_RANDOM_NUMBER_COUNT = 13


@dataclasses.dataclass(frozen=True)
class AugmentationConfig:
    """The `augment` section. The defaults leave clips unchanged.

    Attributes:
        flip: The probability of a horizontal flip.
        brightness: Brightness is scaled by a factor within this distance of 1.
        contrast: Contrast is scaled by a factor within this distance of 1.
        saturation: Saturation is scaled by a factor within this distance of 1.
        hue: Hue is rotated by up to this fraction of a full turn, in either direction.
        grey: The probability of conversion to grayscale.
        fade_background: The probability of blending the clip's mean frame toward uniform gray.
        jitter: The probability that brightness, contrast, saturation and hue change.
        blur: The probability of a Gaussian blur, with sigma from 0.1 to 2 pixels in 224.
        solarise: The probability of inverting values above 0.5.
        colour_per: Colors are sampled for each augmentation group (`look`), clip (`snippet`) or
            `frame`.
        grey_by: Grayscale is the `luma`, or a random `channel`.
    """

    flip: UnitInterval = 0.0
    brightness: UnitInterval = 0.0
    contrast: UnitInterval = 0.0
    saturation: UnitInterval = 0.0
    hue: UnitInterval = 0.0
    grey: UnitInterval = 0.0
    fade_background: UnitInterval = 0.0
    jitter: UnitInterval = 1.0
    blur: UnitInterval = 0.0
    solarise: UnitInterval = 0.0
    colour_per: Literal["look", "snippet", "frame"] = "look"
    grey_by: Literal["luma", "channel"] = "luma"

    def __call__(
        self,
        keys: jax.Array,
        clips: UInt8[Array, "b g t h w 3"],
        augmentation_groups: Sequence[int] | None = None,
    ) -> Float[Array, "b g t h w 3"]:
        """Returns augmented clips in the range 0 to 1.

        Args:
            keys: One random key for each of the `b` examples.
            clips: The `g` clips of each example.
            augmentation_groups: Clips with the same value get the same augmentation.
        """
        if not (
            self.flip
            or self.jitter
            or self.grey
            or self.fade_background
            or self.blur
            or self.solarise
        ):
            return to_unit_range(clips)
        clip_keys = group_keys = jax.vmap(lambda key: jax.random.split(key, clips.shape[1]))(keys)
        if augmentation_groups is not None:
            group_keys = clip_keys[:, np.array(augmentation_groups)]
        color_keys = group_keys if self.colour_per == "look" else clip_keys
        return jax.vmap(jax.vmap(self._augment_clip))(group_keys, color_keys, clips)

    def _augment_clip(
        self, key: jax.Array, color_key: jax.Array, clip: UInt8[Array, "t h w 3"]
    ) -> jax.Array:
        uniform = jax.random.uniform(key, (_RANDOM_NUMBER_COUNT,))
        flip, (fade, strength), (blur, sigma, solarize) = uniform[0], uniform[2:4], uniform[10:]
        x = to_unit_range(jnp.where(flip < self.flip, clip[:, :, ::-1], clip))
        mean_frame = x.mean(0)
        mean_luma = (mean_frame * _RGB_TO_YIQ[0]).sum(-1).mean()
        if self.fade_background:
            fraction = jnp.where(fade < self.fade_background, jnp.minimum(2 * strength, 1), 0)
            x = x - fraction * (mean_frame - mean_luma)
        if self.colour_per == "frame":
            frame_keys = jax.random.split(color_key, len(x))
            x = jax.vmap(self._jitter_colors, (0, 0, None))(frame_keys, x, mean_luma)
        else:
            x = self._jitter_colors(color_key, x, mean_luma)
        if self.blur:
            sigma = jnp.where(blur < self.blur, (0.1 + 1.9 * sigma) * x.shape[1] / 224, 1e-3)
            horizontal, vertical = (_create_blur_matrix(x.shape[axis], sigma) for axis in (2, 1))
            x = jnp.einsum("yh,thxc->tyxc", vertical, jnp.einsum("xw,thwc->thxc", horizontal, x))
        if self.solarise:
            x = jnp.where((solarize < self.solarise) & (x > 0.5), 1 - x, x)
        return x

    def _jitter_colors(
        self, key: jax.Array, x: Float[Array, "... 3"], mean_luma: jax.Array
    ) -> jax.Array:
        uniform = jax.random.uniform(key, (_RANDOM_NUMBER_COUNT,))
        is_gray, (jitter, channel) = uniform[1] < self.grey, uniform[8:10]
        ranges = jnp.array([self.brightness, self.contrast, self.saturation, self.hue])
        brightness, contrast, saturation, hue = (
            (2 * uniform[4:8] - 1) * ranges * (jitter < self.jitter)
        )
        matrix = _create_color_matrix(jnp.where(is_gray, 0, 1 + saturation), hue)
        if self.grey_by == "channel":
            matrix = jnp.where(is_gray, jnp.arange(3) == (3 * channel).astype(int), matrix)
        x = x[..., :1] * matrix[:, 0] + x[..., 1:2] * matrix[:, 1] + x[..., 2:] * matrix[:, 2]
        return jnp.clip((1 + brightness) * (mean_luma + (1 + contrast) * (x - mean_luma)), 0, 1)


def _create_blur_matrix(size: int, sigma: jax.Array) -> Float[Array, "size size"]:
    """Blurs one axis. On accelerators, a matrix product is faster than a 3-channel convolution."""
    distance = jnp.arange(size)[:, None] - jnp.arange(size)
    return jax.nn.softmax(-jnp.square(distance / sigma) / 2)


def _create_color_matrix(saturation: jax.Array, hue_turns: jax.Array) -> Float[Array, "3 3"]:
    """Scales and rotates chroma, and preserves luma."""
    cos, sin = (saturation * f(2 * jnp.pi * hue_turns) for f in (jnp.cos, jnp.sin))
    chroma = jnp.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
    return np.linalg.inv(_RGB_TO_YIQ) @ chroma @ _RGB_TO_YIQ
