"""Augmentation on the device."""

from temporal_jax.augmentation.color import AugmentationConfig

__all__ = ["AugmentationConfig"]
