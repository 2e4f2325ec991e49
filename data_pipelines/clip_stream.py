"""Reads many clips of a recording in one pass, in which each frame is decoded and resized once."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Generator, Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int, UInt8

from data_pipelines import sampling
from data_pipelines.clip_reader import ClipReader
from data_pipelines.decoding.base import Frame, VideoReader
from data_pipelines.errors import VideoDecodeError
from data_pipelines.recording_pool import RecordingPool
from data_pipelines.videos import Video
from data_pipelines.windows import ClipRequest, ReadTask

Batch = UInt8[np.ndarray, "crops clips t h w 3"]
# The index of each of a request's clips among all clips of its task's batches, or its error.
ClipIndices = Int[np.ndarray, "rows clips"] | VideoDecodeError
_Crops = UInt8[np.ndarray, "crops h w 3"]


class ClipStream:
    """Reads tasks into batches of distinct clips, whose pixels equal those of `reader`.

    Up to `thread_count` threads may read at once.
    """

    def __init__(
        self, reader: ClipReader, crop_count: int, batch_size: int, thread_count: int
    ) -> None:
        self.crop_count, self.thread_count = crop_count, thread_count
        self._reader, self._batch_shape = reader, (crop_count, batch_size, *reader.clip.shape)
        self._single_frame = dataclasses.replace(reader.clip, frames=1)
        self._crop_offsets = np.linspace(0, 1, crop_count).tolist() if crop_count > 1 else [None]
        self._pool = RecordingPool(thread_count, decoder_thread_count=thread_count)

    def close(self) -> None:
        self._pool.close()

    def read_batches(
        self, task: ReadTask, results: list[ClipIndices]
    ) -> Generator[Batch, None, None]:
        """Yields batches, the last padded, and appends an item to `results` for each request."""
        batch, size = np.zeros(self._batch_shape, np.uint8), 0
        with contextlib.closing(self._read_task(task, results)) as clips:
            for frames in clips:
                np.stack(frames, 1, out=batch[:, size])
                if (size := size + 1) == batch.shape[1]:
                    yield batch
                    batch, size = np.zeros(self._batch_shape, np.uint8), 0
        if size:
            yield batch

    def _read_task(
        self, task: ReadTask, results: list[ClipIndices]
    ) -> Generator[list[_Crops], None, None]:
        clip_count = 0
        groups = itertools.groupby(task, lambda request: self._select_recording(request.video))
        pending = collections.deque((recording, list(requests)) for recording, requests in groups)
        while pending:
            (recording, requests), first_index, reader = pending.popleft(), clip_count, None
            try:
                with self._pool.open_video(recording) as reader:
                    times, indices = self._find_distinct_clips(reader, requests)
                    for frames in self._read_clips(reader, times):
                        clip_count += 1
                        yield frames
                results += [first_index + request_indices for request_indices in indices]
            except VideoDecodeError as error:
                # If the file has opened, only some of the segments may include the damage.
                if reader and (middle := len(requests) // 2):
                    halves = requests[middle:], requests[:middle]
                    pending.extendleft((recording, half) for half in halves)
                else:
                    results += [error.with_traceback(None)] * len(requests)

    def _select_recording(self, video: Video) -> Video:
        with contextlib.suppress(VideoDecodeError):  # Opening the recording raises it again.
            video = self._reader.select_location(video, 1)
        return Video(video.path, location=video.location)

    def _find_distinct_clips(
        self, reader: VideoReader, requests: Sequence[ClipRequest]
    ) -> tuple[Float[np.ndarray, "clips frames"], list[Int[np.ndarray, "rows clips"]]]:
        """Returns the frame times of the clips, by start, and each request's indices among them."""
        clip = self._reader.clip
        times = [request.compute_frame_times(reader, clip) for request in requests]
        flat = [request_times.reshape(-1, clip.frames) for request_times in times]
        distinct, inverse = np.unique(np.concatenate(flat), axis=0, return_inverse=True)
        parts = np.split(inverse, np.cumsum([len(part) for part in flat[:-1]], dtype=int))
        return distinct, [p.reshape(t.shape[:2]) for p, t in zip(parts, times, strict=True)]

    def _read_clips(
        self, reader: VideoReader, times: Float[np.ndarray, "clips frames"]
    ) -> Iterator[list[_Crops]]:
        """Yields each clip's frames, and retains only those from the current clip's start on."""
        distinct, inverse = np.unique(times, return_inverse=True)
        frames = self._resize_frames(reader.stream(distinct, self._reader.clip.short_side))
        retained: list[_Crops] = []
        first_retained = 0
        for indices in inverse.reshape(times.shape).tolist():
            missing_count = indices[-1] + 1 - first_retained - len(retained)
            retained += itertools.islice(frames, max(0, missing_count))
            del retained[: indices[0] - first_retained]
            first_retained = indices[0]
            yield [retained[index - first_retained] for index in indices]

    def _resize_frames(self, frames: Iterator[Frame]) -> Generator[_Crops, None, None]:
        previous = None
        for frame in frames:
            if frame is not previous:  # A reader repeats the array for times within one frame.
                resized = [
                    sampling.crop_and_resize([frame], [0], self._single_frame, None, offset)[0]
                    for offset in self._crop_offsets
                ]
                previous, crops = frame, np.concatenate(resized)
            yield crops
