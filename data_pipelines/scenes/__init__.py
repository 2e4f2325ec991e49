"""The mixed-representation paper's data sets: objects that move over a blank background."""

from data_pipelines.scenes.registry import ScenesConfig, generate
from data_pipelines.scenes.sequences import TEST, TRAIN, VALIDATION, Scenes

__all__ = ["TEST", "TRAIN", "VALIDATION", "Scenes", "ScenesConfig", "generate"]
