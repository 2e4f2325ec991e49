"""SlowFast with ResNet-50 paths (Feichtenhofer, Fan, Malik and He, 2019)."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from temporal_jax.encoders.backbone import ConvBackbone
from temporal_jax.encoders.resnet import SLOW
from temporal_jax.layers.convolution.conv import Conv
from temporal_jax.layers.pool import average_over_time

_FRAME_RATE_RATIO = 8
_FAST = dataclasses.replace(
    SLOW, widths=(8, 16, 32, 64), stem_size=(5, 7, 7), time_sizes=(3, 3, 3, 3)
)


class SlowFast(ConvBackbone):
    """A wide pathway on every eighth frame, with lateral connections from a narrow one on all.

    The feature map has both pathways' channels, at the slow pathway's frame rate.
    """

    @nn.compact
    def __call__(self, x: Float[Array, "... t h w 3"]) -> Float[Array, "... t2 h2 w2 f"]:
        slow_frames = lax.slice_in_dim(x, 0, None, _FRAME_RATE_RATIO, x.ndim - 4)
        slow = SLOW.apply_stem(self, slow_frames, "slow_")
        fast = _FAST.apply_stem(self, x, "fast_")
        for stage in range(4):
            shape = 2 * fast.shape[-1], (5, 1, 1), (_FRAME_RATE_RATIO, 1, 1)
            slow = jnp.concatenate([slow, Conv(*shape, name=f"lateral{stage}")(fast)], -1)
            slow = SLOW.apply_stage(self, slow, stage, "slow_")
            fast = _FAST.apply_stage(self, fast, stage, "fast_")
            self.record_stage(stage, fast)
        return jnp.concatenate([slow, average_over_time(fast, slow.shape[-4])], -1)
