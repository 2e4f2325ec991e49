"""Training objectives. The names here are what a custom method needs."""

from data_pipelines.views import Adjacent, Draw, Scattered
from temporal_jax.methods.base import Batch, Context, Outcome, Teacher, Weights
from temporal_jax.methods.memory_bank import Bank, is_easy_negative
from temporal_jax.methods.registry import register
from temporal_jax.methods.video import VideoMethod

__all__ = [
    "Adjacent",
    "Bank",
    "Batch",
    "Context",
    "Draw",
    "Outcome",
    "Scattered",
    "Teacher",
    "VideoMethod",
    "Weights",
    "is_easy_negative",
    "register",
]
