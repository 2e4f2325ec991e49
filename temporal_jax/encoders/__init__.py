"""Encoders, and the registration of custom backbones."""

from temporal_jax.encoders.base import (
    Encoder,
    EncoderOutput,
    Variables,
    global_average_pool,
    to_unit_range,
)
from temporal_jax.encoders.frame import FrameEncoder
from temporal_jax.encoders.registry import BACKBONES, create_encoder, register_backbone
from temporal_jax.encoders.video import VideoEncoder

__all__ = [
    "BACKBONES",
    "Encoder",
    "EncoderOutput",
    "FrameEncoder",
    "Variables",
    "VideoEncoder",
    "create_encoder",
    "global_average_pool",
    "register_backbone",
    "to_unit_range",
]
