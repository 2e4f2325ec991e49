"""Vision transformers: DINOv2 (Oquab and others, 2023) and V-JEPA 2 (Assran and others, 2025)."""

import dataclasses

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from data_pipelines.errors import ArgumentError
from temporal_jax.encoders.base import EncoderOutput, global_average_pool
from temporal_jax.layers.dense import KERNEL_INIT, Dense
from temporal_jax.layers.position_embeddings import (
    RotaryEmbedding,
    create_rotary_embedding,
    resize_embeddings,
)
from temporal_jax.layers.transformer import TransformerBlock, apply_layer_norm
from temporal_jax.numeric_types import PositiveFloat, PositiveInt


@dataclasses.dataclass(frozen=True)
class ViTConfig:
    """The keys that `dinov2` and `vjepa2` add to the `encoder` section.

    Attributes:
        hidden_size: The number of features of a token.
        block_count: The number of transformer blocks.
        head_count: The number of attention heads. It must divide `hidden_size`.
        patch_size: The height and width of a token in pixels. It must divide `clip.size`.
        mlp_ratio: The size of each block's MLP, as a multiple of `hidden_size`.
        norm_epsilon: The epsilon of the layer normalizations.
        remat: Recomputes each block's activations in the backward pass, to save memory.
    """

    hidden_size: PositiveInt = 384
    block_count: PositiveInt = 12
    head_count: PositiveInt = 6
    patch_size: PositiveInt = 14
    mlp_ratio: PositiveFloat = 4.0
    norm_epsilon: PositiveFloat = 1e-6
    remat: bool = False

    def __post_init__(self) -> None:
        if self.hidden_size % self.head_count:
            raise ValueError(
                f"head_count={self.head_count} must divide hidden_size={self.hidden_size}"
            )


@dataclasses.dataclass(frozen=True)
class DINOv2Config(ViTConfig):
    """The keys of `dinov2`. The defaults give ViT-S/14.

    Attributes:
        position_grid_size: The height and width of the grid of learned position embeddings, which
            is interpolated to the grid of patches.
    """

    position_grid_size: PositiveInt = 37


@dataclasses.dataclass(frozen=True)
class VJEPA2Config(ViTConfig):
    """The keys of `vjepa2`. The defaults give ViT-L/16.

    Attributes:
        tubelet_size: The number of frames in a token. A clip's last frame is repeated to fill one.
    """

    hidden_size: PositiveInt = 1024
    block_count: PositiveInt = 24
    head_count: PositiveInt = 16
    patch_size: PositiveInt = 16
    tubelet_size: PositiveInt = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size // self.head_count % 2:
            raise ValueError(
                f"hidden_size={self.hidden_size} must be an even multiple of"
                f" head_count={self.head_count}, for the rotary embedding"
            )


class DINOv2(nn.Module):
    """Encodes each frame alone. `pooled` is the class token, averaged over the frames."""

    config: DINOv2Config
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, clips: Float[Array, "b t h w 3"]) -> EncoderOutput:
        patches = _embed_patches(self.config, clips.astype(self.dtype), tubelet_size=1)
        batch_size, frame_count, height, width, feature_count = patches.shape
        grid_shape = (self.config.position_grid_size,) * 2
        positions = self.param("position_embedding", KERNEL_INIT, (*grid_shape, feature_count))
        class_token = self.param("class_token", KERNEL_INIT, (feature_count,))
        x = patches + resize_embeddings(positions, height, width).astype(self.dtype)
        x = x.reshape(batch_size * frame_count, height * width, feature_count)
        class_tokens = jnp.broadcast_to(class_token.astype(self.dtype), x[:, :1].shape)
        x = _apply_blocks(self.config, jnp.concatenate([class_tokens, x], 1), layer_scale=True)
        pooled = x[:, 0].reshape(batch_size, frame_count, -1).mean(1, dtype=jnp.float32)
        return EncoderOutput(x[:, 1:].reshape(patches.shape), pooled)


class VJEPA2(nn.Module):
    """Attends over all tubelets of a clip. `pooled` is the mean token."""

    config: VJEPA2Config
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, clips: Float[Array, "b t h w 3"]) -> EncoderOutput:
        config = self.config
        padding = [clips[:, -1:]] * (-clips.shape[1] % config.tubelet_size)
        clips = jnp.concatenate([clips, *padding], 1, dtype=self.dtype)
        tubelets = _embed_patches(config, clips, config.tubelet_size)
        head_size = config.hidden_size // config.head_count
        rotary = create_rotary_embedding(tubelets.shape[1:4], head_size)
        x = _apply_blocks(config, jax.lax.collapse(tubelets, 1, 4), rotary=rotary)
        feature_map = x.reshape(tubelets.shape)
        return EncoderOutput(feature_map, global_average_pool(feature_map))


def _embed_patches(
    config: ViTConfig, clips: Float[Array, "b t h w 3"], tubelet_size: int
) -> Float[Array, "b t2 h2 w2 f"]:
    size = config.patch_size
    for length in clips.shape[2:4]:
        if length % size:
            lower = max(size, length - length % size)
            raise ArgumentError(
                "clip.size",
                f"clip.size={length} must be a multiple of encoder.patch_size={size}, such as"
                f" {lower} or {lower + size}.",
            )
    pattern = "b (t dt) (h dh) (w dw) c -> b t h w (dt dh dw c)"
    patches = einops.rearrange(clips, pattern, dt=tubelet_size, dh=size, dw=size)
    return Dense(config.hidden_size, name="patch_embedding")(patches)


def _apply_blocks(
    config: ViTConfig,
    x: Float[Array, "b n f"],
    layer_scale: bool = False,
    rotary: RotaryEmbedding | None = None,
) -> Float[Array, "b n f"]:
    """Adds the transformer blocks and the final normalization to the current module."""
    block_class = nn.remat(TransformerBlock) if config.remat else TransformerBlock
    mlp_size = max(1, int(config.hidden_size * config.mlp_ratio))
    for index in range(config.block_count):
        options = config.head_count, mlp_size, config.norm_epsilon, layer_scale
        x = block_class(*options, name=f"block{index}")(x, rotary)
    return apply_layer_norm("final_norm", x, config.norm_epsilon)
