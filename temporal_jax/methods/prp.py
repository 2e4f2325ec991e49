"""Playback Rate Perception (Yao, Liu, Luo, Zhou and Ye, 2020)."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from annotated_types import Interval, MultipleOf
from jaxtyping import Array, Float, Int

from data_pipelines.views import Draw, Views
from temporal_jax.encoders.base import ClipShape, NormFactory, Variables, global_average_pool
from temporal_jax.layers.convolution.conv import ConvUnit
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Weights
from temporal_jax.methods.video import VideoMethod
from temporal_jax.numeric_types import NonNegativeFloat

_STRIDES = np.array([1, 2, 4, 8])
_KERNEL_SIZE = (3, 3, 3)
_UPSAMPLING_FACTOR = 16  # The decoder doubles time, height and width four times.


@dataclasses.dataclass(frozen=True)
class PRPConfig:
    """The `prp` section.

    Attributes:
        width: The channel count of the playback-rate head and of the decoder's first layer.
        target_size: The height and width of the reconstructed frames, a multiple of 16.
        rate_weight: The weight of the playback-rate classification loss.
        reconstruction_weight: The weight of the reconstruction loss.
    """

    width: Annotated[int, Interval(ge=8, le=8192)]
    target_size: Annotated[
        int, Interval(ge=_UPSAMPLING_FACTOR, le=2048), MultipleOf(_UPSAMPLING_FACTOR)
    ]
    rate_weight: NonNegativeFloat
    reconstruction_weight: NonNegativeFloat


class SlowMotionSampler:
    """Two consecutive clips whose even frames are one clip at a random stride.

    The stride is sampled uniformly from those that fit the video, and its index is the label.
    """

    looks: Sequence[int] = (0, 0)
    span = 1

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        indices = _STRIDES[:, None] * np.arange(2 * frames) // 2
        label = int(rng.integers((indices[:, -1] < room).sum()))
        return Draw(indices[label].reshape(2, frames), label)


class Decoder(nn.Module):
    """Maps a feature map to RGB frames whose time, height and width are `shape`."""

    width: int
    shape: tuple[int, int, int]
    norm: NormFactory

    @nn.compact
    def __call__(self, x: Float[Array, "b g t h w f"]) -> Float[Array, "b g t2 h2 w2 3"]:
        x = ConvUnit(self.width, _KERNEL_SIZE, self.norm, name="first")(x)
        # R(2+1)D's feature map already has this shape.
        initial_shape = [-(-size // _UPSAMPLING_FACTOR) for size in self.shape]
        x = jax.image.resize(x, (*x.shape[:2], *initial_shape, self.width), "linear")
        for depth, width in enumerate([self.width // 2, self.width // 4, self.width // 8, 3]):
            # A transposed convolution whose kernel and stride are both 2.
            x = nn.Dense(8 * x.shape[-1], use_bias=False, dtype=x.dtype, name=f"double{depth}")(x)
            x = einops.rearrange(x, "b g t h w (i j k c) -> b g (t i) (h j) (w k) c", i=2, j=2, k=2)
            x = ConvUnit(width, _KERNEL_SIZE, self.norm, name=f"unit{depth}")(x)
        return x[:, :, : self.shape[0]].astype(jnp.float32)


class PRP(VideoMethod):
    """Classifies a clip's playback rate, and reconstructs the clip in slow motion."""

    recipe: PRPConfig

    @property
    def views(self) -> tuple[Views, ...]:
        return (SlowMotionSampler(),)

    @property
    def rates(self) -> Mapping[str, float]:
        return {"rate": 10.0}

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        keys = jax.random.split(key, 3)
        feature_map = jnp.zeros(self.encoder.get_output_shapes(clip_shape).feature_map.shape)
        rate_conv, decoder = self._create_modules(clip_shape[0], self.encoder.norm_layer(False))
        return {
            "rate_unit": rate_conv.init(keys[0], feature_map),
            "rate": nn.Dense(len(_STRIDES)).init(keys[1], jnp.zeros(self.recipe.width)),
            "decoder": decoder.init(keys[2], feature_map),
        }

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        config, (row_count, _, frame_count, *frame_shape) = self.recipe, batch.clips.shape
        slow_clips = self.augmented(batch, context).reshape(
            row_count, 2 * frame_count, *frame_shape
        )
        input_clips = slow_clips[:, None, ::2]
        (feature_map, features), batch_stats = self.apply_encoder(weights, input_clips, context)
        norm = self.encoder.norm_layer(True, context.axis_name)
        rate_conv, decoder = self._create_modules(frame_count, norm)
        hidden, rate_stats = weights.train("rate_unit", rate_conv, feature_map)
        rate_features = global_average_pool(hidden)[:, 0]
        logits, _ = weights.train("rate", nn.Dense(len(_STRIDES)), rate_features)
        reconstruction, decoder_stats = weights.train("decoder", decoder, feature_map)

        target = jax.image.resize(slow_clips, (row_count, *decoder.shape, 3), "linear")
        motion_weights = jax.vmap(compute_motion_weights)(target, batch.label)
        errors = motion_weights * jnp.square(reconstruction[:, 0] - target)
        # At stride 1, the odd frames duplicate the even ones, so they are not targets.
        is_target = (batch.label[:, None] > 0) | (np.arange(2 * frame_count) % 2 == 0)
        terms = {
            "reconstruction": errors.mean((2, 3, 4)).mean(1, where=is_target).mean(),
            "rate": optax.softmax_cross_entropy_with_integer_labels(logits, batch.label).mean(),
        }
        total = config.reconstruction_weight * terms["reconstruction"]
        total += config.rate_weight * terms["rate"]
        metrics = {"pretext_accuracy": 100 * (logits.argmax(1) == batch.label).mean()}
        return Outcome(total, terms, metrics, features, batch_stats | rate_stats | decoder_stats)

    def _create_modules(self, frame_count: int, norm: NormFactory) -> tuple[ConvUnit, Decoder]:
        width, size = self.recipe.width, self.recipe.target_size
        decoder = Decoder(width, (2 * frame_count, size, size), norm)
        return ConvUnit(width, _KERNEL_SIZE, norm), decoder


def compute_motion_weights(
    target: Float[Array, "t s s 3"], label: Int[Array, ""]
) -> Float[Array, "t s s 3"]:
    """Returns pixel weights from 0.8 to 2 that grow with local motion, or 1 without motion.

    Motion is measured on four evenly spaced frames of each clip-length chunk of the source video.
    """
    frame_count, size = target.shape[:2]
    chunk_size = np.maximum(1, frame_count // _STRIDES)[:, None, None]
    starts = np.arange(frame_count)[:, None] // chunk_size * chunk_size
    offsets = np.round(np.linspace(0, 1, 4) * (chunk_size - 1))
    indices = np.minimum(starts + offsets, frame_count - 1)
    motion = jnp.square(jnp.diff(target[jnp.asarray(indices, int)[label]], axis=1)).mean(1)
    motion = nn.avg_pool(motion, (size // 4, size // 4), (size // 16, size // 16))
    minimum, maximum = motion.min((1, 2), keepdims=True), motion.max((1, 2), keepdims=True)
    scaled = jnp.where(maximum > minimum, 0.8 + 1.2 * (motion - minimum) / (maximum - minimum), 1.0)
    return jax.image.resize(scaled, target.shape, "linear")
