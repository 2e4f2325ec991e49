"""Errors and warnings whose remedy is a prepared store."""

from typing import NamedTuple

from data_pipelines.errors import UserError
from data_pipelines.sampling import ClipConfig


class PrepareRequest(NamedTuple):
    """What a store needs, to serve a config.

    Attributes:
        data, splits, split, frame_rate: The original videos.
        clip: The clips that are read.
        min_frame_count: The length of a training example.
    """

    data: str
    splits: str
    split: int
    frame_rate: float
    clip: ClipConfig
    min_frame_count: int


class StoreResolutionError(UserError):
    """A store has a lower resolution than the config needs."""

    def __init__(self, message: str, prepare_request: PrepareRequest) -> None:
        super().__init__(message, prepare_request)
        self.prepare_request = prepare_request

    def __str__(self) -> str:
        return str(self.args[0])
