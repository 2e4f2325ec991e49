"""Frames as a player shows them, addressed by time."""

from data_pipelines.decoding.loading import read_video

__all__ = ["read_video"]
