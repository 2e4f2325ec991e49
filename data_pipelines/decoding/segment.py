"""A time range of an open video, as a video of its own."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from data_pipelines.decoding.base import Frame, VideoReader


class SegmentReader(VideoReader):
    """The frames whose timestamps are in `[start, end)`, and at least one. Closes `reader`."""

    def __init__(self, reader: VideoReader, start: float, end: float) -> None:
        self._reader, self.frame_rate = reader, reader.frame_rate
        end = min(end, reader.end_time)
        first_time, last_time = reader.find_frame_bounds(min(start, end), end)
        self._offset = min(first_time, reader.duration)
        self.duration = max(0.0, min(last_time, reader.duration) - self._offset)

    def stream(self, times: Float[np.ndarray, " n"], short_side: int | None) -> Iterator[Frame]:
        return self._reader.stream(self.to_recording_times(times), short_side)

    def to_recording_times(self, times: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
        return self._offset + np.minimum(times, self.duration)

    def close(self) -> None:
        self._reader.close()
