"""Lends open recordings to threads."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

from data_pipelines.decoding.base import VideoReader
from data_pipelines.decoding.segment import SegmentReader
from data_pipelines.videos import Video


class RecordingPool:
    """Reuses open recordings, because an open file's index takes time and memory for each frame.

    The idle readers are closed when the pool is garbage collected.

    Args:
        max_idle_count: The most readers that stay open while no thread has them.
        decoder_thread_count: If set, a recording with a large index is open only once. The threads
            then take turns, and its decoder runs this many threads instead.
    """

    def __init__(self, max_idle_count: int, decoder_thread_count: int = 0) -> None:
        self._max_idle_count, self._decoder_thread_count = max_idle_count, decoder_thread_count
        self._idle: list[tuple[Video, VideoReader]] = []
        self._reserved: set[Video] = set()
        self._condition = threading.Condition()
        weakref.finalize(self, _close_readers, self._idle)

    @contextlib.contextmanager
    def open_video(self, video: Video) -> Iterator[VideoReader]:
        """`Video.open`, for this thread alone. After an exception, the reader is not reused."""
        recording, thread_count = (
            Video(video.path, location=video.location),
            self._decoder_thread_count,
        )
        with contextlib.ExitStack() as reservation, contextlib.ExitStack() as on_error:
            if thread_count:
                reservation.enter_context(self._reserve_recording(recording))
            reader = self._take_idle_reader(recording) or recording.open_recording()
            on_error.callback(reader.close)
            if thread_count and not reader.parallelize_if_large(thread_count):
                reservation.close()
            yield SegmentReader(reader, *video.segment) if video.segment else reader
            on_error.pop_all()
            with self._condition:
                self._idle.append((recording, reader))
                if len(self._idle) > self._max_idle_count:
                    self._idle.pop(0)[1].close()

    def close(self) -> None:
        """Closes the readers that no thread has."""
        with self._condition:
            _close_readers(self._idle)

    @contextlib.contextmanager
    def _reserve_recording(self, recording: Video) -> Iterator[None]:
        with self._condition:
            self._condition.wait_for(lambda: recording not in self._reserved)
            self._reserved.add(recording)
        try:
            yield
        finally:
            with self._condition:
                self._reserved.remove(recording)
                self._condition.notify_all()

    def _take_idle_reader(self, recording: Video) -> VideoReader | None:
        with self._condition:
            indices = [index for index, (video, _) in enumerate(self._idle) if video == recording]
            return self._idle.pop(indices[-1])[1] if indices else None


def _close_readers(idle: list[tuple[Video, VideoReader]]) -> None:
    while idle:
        idle.pop()[1].close()
