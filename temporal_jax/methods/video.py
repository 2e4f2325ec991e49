"""The base class of the methods that train a video backbone."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from temporal_jax.augmentation import AugmentationConfig
from temporal_jax.encoders.base import ClipShape, EncoderOutput
from temporal_jax.encoders.video import VideoEncoder
from temporal_jax.methods.base import Batch, Context, Method, PyTree, Weights

# Above the stream numbers that methods use.
_BACKBONE_STREAM = 1 << 20


@dataclasses.dataclass(frozen=True)
class VideoMethod(Method):
    """A method for video backbones. A subclass defines `views` and `loss`.

    Attributes:
        encoder: The backbone.
        augment: The `augment` section.
        recipe: The method's own section. A subclass annotates it with a frozen dataclass.
    """

    encoder: VideoEncoder
    augment: AugmentationConfig
    recipe: Any

    def __init_subclass__(cls) -> None:
        # All fields are static, including any that a subclass adds.
        jax.tree_util.register_static(cls)

    def blank_features(self, clip_shape: ClipShape) -> Float[Array, "1 1 f"]:
        """Returns zeros `[1, 1, features]`, with which to initialize a head."""
        return jnp.zeros((1, 1, self.encoder.get_feature_count(clip_shape)))

    def augmented(self, batch: Batch, context: Context) -> Float[Array, "b g t h w 3"]:
        """Returns the batch's clips after augmentation, in the range 0 to 1."""
        groups: list[int] = []
        for sampler in self.views:  # Clips of different samplers never share a group.
            groups += [len(groups) + group for group in sampler.looks]
        return self.augment(context.keys(len(batch.video)), batch.clips, groups)

    def apply_encoder(
        self, weights: Weights, clips: jax.Array, context: Context
    ) -> tuple[EncoderOutput, dict[str, PyTree]]:
        """Encodes `[batch, group, time, height, width, 3]` clips in training mode.

        Returns:
            The feature map and the pooled features, and `{"encoder": updated batch_stats}`.
        """
        keys = context.fork(_BACKBONE_STREAM).keys(len(clips))
        output, batch_stats = self.encoder.apply_training(
            weights.variables("encoder"), clips, keys, context.axis_name
        )
        return output, {"encoder": batch_stats}

    def features(
        self, weights: Weights, clips: jax.Array, context: Context
    ) -> tuple[Float[Array, "b g f"], dict[str, PyTree]]:
        """`apply_encoder`, with only the pooled features `[batch, group, features]`."""
        output, batch_stats = self.apply_encoder(weights, clips, context)
        return output.pooled, batch_stats
