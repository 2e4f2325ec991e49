"""A run's record of its training videos."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from data_pipelines.identity.history import History, pack_digests, unpack_digests


class TrainingVideos(NamedTuple):
    """The content of `training_videos.safetensors`.

    Attributes:
        history: The videos that the network has been trained on, in this run and before it.
        digests: `DataFingerprint.digests` of the run's data.
    """

    history: History
    digests: Sequence[str]

    def to_arrays(self) -> dict[str, np.ndarray]:
        return self.history.to_arrays() | {"digests": pack_digests(self.digests)}

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "TrainingVideos":
        return TrainingVideos(History.from_arrays(arrays), unpack_digests(arrays["digests"]))
