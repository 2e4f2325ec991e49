"""Decoding video files with PyAV."""

import bisect
import collections
import contextlib
import functools
import itertools
import logging
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

import av
import numpy as np
from av.video.frame import PictureType
from jaxtyping import Float, Int

from data_pipelines.decoding import bitstream, caching, intensity, pixels
from data_pipelines.decoding.base import (
    BOUND_TOLERANCE,
    Frame,
    VideoReader,
    translate_decode_errors,
)
from data_pipelines.decoding.demuxer import MAX_REORDER, PLACEHOLDER_BYTES, Demuxer, TimedPacket
from data_pipelines.errors import VideoDecodeError

# A damaged packet gives no frame. A neighbor replaces at most this many missing frames.
_MAX_MISSING_FRAMES = 3
_MAX_REFRESH_FRAMES, _EXTRA_REFRESH_CYCLES = 1024, 2
# FFmpeg's index of an MP4 file takes 36 bytes for each frame, and 90 while the file is opened.
_LARGE_INDEX_FRAME_COUNT = 250_000
# Their decoders have frame threads. More threads would delay output by over `MAX_REORDER` frames.
_THREADED_CODECS, _MAX_DECODER_THREADS = ("h264", "hevc"), 8
_log = logging.getLogger(__name__)


class _PacketRange(NamedTuple):
    """Consecutive packets that begin with a keyframe.

    Attributes:
        start: The argument of `Demuxer.read_from` that reaches them.
        keyframe: The first packet's timestamp.
        length: Their number.
        timeline: The ascending timestamps of the displayed frames.
        coded_counts: A running count over `timeline` of the packets that are not placeholders.
    """

    start: int
    keyframe: int
    length: int
    timeline: Int[np.ndarray, " n"]
    coded_counts: Int[np.ndarray, " n"]

    def count_frames_between(self, first: int, second: int) -> int:
        """Returns the distance between two indices of `timeline`, not counting placeholders."""
        if first == second:
            return 0
        counts = self.coded_counts.take([first, second], mode="clip")
        return abs(int(counts[0] - counts[1]))


class VideoFile(VideoReader):
    """The `VideoReader` of a file."""

    def __init__(self, path: str) -> None:
        self._path = path
        with (
            translate_decode_errors(path, av.FFmpegError, OSError),
            contextlib.ExitStack() as on_error,
        ):
            self._demuxer = demuxer = Demuxer(path)
            on_error.callback(demuxer.close)
            self._geometry = pixels.read_geometry(demuxer.stream)
            if bitstream.has_startup_metadata(demuxer.entry_packet, demuxer.stream.cctx):
                self._apply_startup_metadata()
            on_error.pop_all()
        self.duration = (demuxer.last_timestamp - demuxer.first_timestamp) * demuxer.time_base
        self.frame_rate = 1 / (demuxer.frame_interval * demuxer.time_base)
        self.truncated_seconds = demuxer.measure_truncation()
        if self.truncated_seconds:
            _warn_of_truncation(path, self.truncated_seconds)

    def close(self) -> None:
        self._demuxer.close()

    def parallelize_if_large(self, thread_count: int) -> bool:
        stream, codec = self._demuxer.stream, self._demuxer.stream.codec_context
        is_supported = codec.name in _THREADED_CODECS and self._demuxer.timestamp_source == "pts"
        if is_supported and stream.frames >= _LARGE_INDEX_FRAME_COUNT and not codec.is_open:
            codec.thread_type, codec.thread_count = "FRAME", min(thread_count, _MAX_DECODER_THREADS)
        return codec.thread_count > 1

    def decode_all_frames(self) -> Iterator[Frame]:
        """Yields all the frames that can be decoded, at their original size."""
        with translate_decode_errors(self._path, av.FFmpegError):
            yield from map(self._create_converter(None), self._decode_all())

    def find_frame_bounds(self, start: float, end: float) -> tuple[float, float]:
        demuxer = self._demuxer
        if demuxer.is_evenly_spaced:
            return super().find_frame_bounds(start, end)
        origin, time_base = demuxer.first_timestamp, demuxer.time_base
        margin = BOUND_TOLERANCE * demuxer.frame_interval
        lowest, stop = (math.ceil(origin + time / time_base - margin) for time in (start, end))
        with translate_decode_errors(self._path, av.FFmpegError):
            head, tail = (self._scan_packets(t, t).timeline for t in (lowest, stop - 1))
        first = head.take(head.searchsorted(lowest), mode="clip")
        last = max(origin, tail.take(tail.searchsorted(stop) - 1, mode="clip"))
        # Without a frame of its own, the range shows the one that is displayed during it.
        return float(max(origin, min(first, last)) - origin) * time_base, float(
            last - origin
        ) * time_base

    def read_frame_times(self) -> Float[np.ndarray, " frames"]:
        """Demuxes the whole file, because `frame_rate` is inexact where timestamps are coarse."""
        demuxer = self._demuxer
        with translate_decode_errors(self._path, av.FFmpegError):
            packets = demuxer.read_from(demuxer.entry_timestamp)
            timestamps = np.unique([t for t, packet in packets if not packet.is_discard])
        displayed = timestamps[timestamps >= demuxer.first_timestamp]
        return (displayed - demuxer.first_timestamp) * demuxer.time_base

    def measure_intensity_range(self) -> intensity.IntensityRange:
        """Decodes every frame, and returns the range of the high-bit-depth ones."""
        frames = filter(pixels.needs_intensity_range, self._decode_all())
        return intensity.measure_range(map(pixels.extract_samples, frames))

    def stream(self, times: Float[np.ndarray, " n"], short_side: int | None) -> Iterator[Frame]:
        demuxer, interval = self._demuxer, self._demuxer.frame_interval
        # Half a frame ahead, so that a constant frame rate gives the nearest frame.
        timestamps = demuxer.first_timestamp + times / demuxer.time_base + interval / 2 + 1e-3
        timestamps = np.floor(timestamps).astype(int)
        needs_seek = np.diff(timestamps) > max(demuxer.keyframe_interval, 30 * interval)
        groups = np.split(timestamps, np.flatnonzero(needs_seek) + 1)
        with translate_decode_errors(self._path, av.FFmpegError):
            convert = self._create_converter(short_side)
            for group in groups:
                yield from self._decode_timestamps(group, convert)

    def _create_converter(self, short_side: int | None) -> pixels.FrameConverter:
        get_range = functools.cache(lambda: _load_intensity_range(self._path))
        return pixels.FrameConverter(self._path, self._geometry, short_side, get_range)

    def _decode_all(self) -> Iterator[av.VideoFrame]:
        return self._decode_packets(self._demuxer.read_from(self._demuxer.entry_timestamp))

    def _apply_startup_metadata(self) -> None:
        """Takes the orientation from the first frame, and starts time after an intra refresh."""
        demuxer = self._demuxer
        end = demuxer.first_timestamp + _MAX_REFRESH_FRAMES * demuxer.frame_interval
        packets = self._scan_packets(demuxer.entry_timestamp, end)
        for index, frame in itertools.islice(self._decode_range(packets, None), 1):
            timestamp = int(packets.timeline.take(index, mode="clip"))
            demuxer.first_timestamp = max(demuxer.first_timestamp, timestamp)
            self._geometry = self._geometry.orient_by(frame)

    def _decode_timestamps(
        self, timestamps: Int[np.ndarray, " n"], convert: pixels.FrameConverter
    ) -> Iterator[Frame]:
        """Selects the displayed frames from the packets alone, then decodes as few as possible."""
        demuxer = self._demuxer
        # With timestamps in decoding order, a keyframe is displayed later than its timestamp.
        delay = 0 if demuxer.timestamp_source == "pts" else MAX_REORDER * demuxer.frame_interval
        start = int(timestamps[0] - delay)
        nearest_keyframe = None
        while True:
            packets = self._scan_packets(start, timestamps[-1])
            indices = np.maximum(packets.timeline.searchsorted(timestamps, "right") - 1, 0).tolist()
            frames = self._decode_range(packets, set(packets.timeline[indices].tolist()))
            before, after = None, next(frames, None)
            is_earliest = not demuxer.entry_timestamp < packets.keyframe <= start
            if is_earliest or (after and self._is_exact_start(*after, indices[0])):
                break
            # Back off exponentially.
            nearest_keyframe = packets.keyframe if nearest_keyframe is None else nearest_keyframe
            start = 2 * packets.keyframe - nearest_keyframe - 1
        for index, repeats in collections.Counter(indices).items():
            while after and after[0] <= index:
                before, after = after, None if after[0] == indices[-1] else next(frames, None)
            candidates = [
                frame
                for frame_index, frame in filter(None, (before, after))
                if packets.count_frames_between(frame_index, index) <= _MAX_MISSING_FRAMES
            ]
            if not candidates:
                raise self._create_decode_error(packets.timeline[index])
            yield from [convert(candidates[0])] * repeats

    def _is_exact_start(self, index: int, frame: av.VideoFrame, target_index: int) -> bool:
        """Returns whether a decode whose first output is `frame` is exact at `target_index`."""
        demuxer = self._demuxer
        if demuxer.all_flagged_as_keyframes and not frame.key_frame:
            return False
        if index > 0 and frame.pict_type != PictureType.I:
            # Intra refresh. With x264, errors from before the recovery point outlast its cycle.
            refresh_interval = _EXTRA_REFRESH_CYCLES * demuxer.keyframe_interval
            index += round(refresh_interval / demuxer.frame_interval)
        return index <= target_index

    def _scan_packets(self, start: int, end: float) -> _PacketRange:
        """Describes the packets from the last keyframe at or before `start` to just past `end`."""
        keyframe, trailing_count, count = None, 0, 0
        is_coded: dict[int, bool] = {}
        for timestamp, packet in self._demuxer.read_from(start):
            if keyframe is None or (packet.is_keyframe and keyframe < timestamp <= start):
                keyframe, is_coded, count = timestamp, {}, 0
            count += 1
            if timestamp >= keyframe and not packet.is_discard:
                is_coded[timestamp] = packet.size > PLACEHOLDER_BYTES
            if (trailing_count := trailing_count + (timestamp > end)) > MAX_REORDER:
                break
        if keyframe is None or not is_coded:
            raise self._create_decode_error(start)
        timeline = sorted(is_coded)
        coded_counts = np.cumsum([is_coded[timestamp] for timestamp in timeline])
        return _PacketRange(start, keyframe, count, np.array(timeline), coded_counts)

    def _decode_range(
        self, packets: _PacketRange, requested: Container[int] | None
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yields each decoded frame with its index in `packets.timeline`."""
        demuxer = self._demuxer
        stream = demuxer.read_from(packets.start)
        stream = itertools.dropwhile(lambda p: p.timestamp != packets.keyframe, stream)
        index, by_pts, timeline = -1, demuxer.timestamp_source == "pts", packets.timeline.tolist()
        for frame in self._decode_packets(itertools.islice(stream, packets.length), requested):
            if (timestamp := frame.pts if by_pts else frame.dts) is not None:
                # A frame's dts is that of the later packet that flushed it from the decoder.
                delay = 0 if by_pts else demuxer.stream.cctx.reorder_depth
                timestamp_index = bisect.bisect_right(timeline, timestamp) - 1 - delay
                # One packet may flush several frames.
                index = timestamp_index if by_pts or index < 0 else max(timestamp_index, index + 1)
            elif index < 0 and packets.keyframe > demuxer.entry_timestamp:
                continue  # Frames may have been withheld before it, so its index is unknown.
            else:
                index += 1
            yield index, frame

    def _decode_packets(
        self, stream: Iterator[TimedPacket], requested: Container[int] | None = None
    ) -> Iterator[av.VideoFrame]:
        """Yields frames in presentation order, and skips packets that cannot be decoded."""
        codec = self._demuxer.stream.codec_context
        # Nothing depends on H.264's unreferenced frames, unless they are fields of a requested one.
        can_skip = codec.name == "h264" and codec.field_order <= 1
        for timestamp, packet in stream:
            if can_skip and self._demuxer.timestamp_source == "pts":
                is_requested = requested is None or timestamp in requested
                codec.skip_frame = "DEFAULT" if is_requested else "NONREF"
            try:
                yield from codec.decode(packet)
            except av.FFmpegError:
                continue
        with contextlib.suppress(av.FFmpegError):
            yield from codec.decode(None)

    def _create_decode_error(self, timestamp: int) -> VideoDecodeError:
        seconds = (timestamp - self._demuxer.first_timestamp) * self._demuxer.time_base
        return VideoDecodeError(self._path, f"its frames at {seconds:.1f} s cannot be decoded")


def _load_intensity_range(path: str) -> intensity.IntensityRange:
    def measure_file() -> intensity.IntensityRange:
        with contextlib.closing(VideoFile(path)) as file:
            return file.measure_intensity_range()

    with translate_decode_errors(path, OSError):
        return caching.get_or_compute(
            "video range", caching.hash_file_versions([path]), measure_file
        )


@functools.lru_cache(4096)  # Training opens a file repeatedly.
def _warn_of_truncation(path: str, seconds: float) -> None:
    _log.warning("%r ends %.1f s before its header says. Using the existing frames.", path, seconds)
