"""Reads a video file's packets. Timing comes from the packets, because headers are often wrong."""

import collections
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import av
import numpy as np
from av.container import Flags
from av.packet import PacketSideData
from av.stream import Disposition

from data_pipelines.decoding import caching, mpeg_index, side_data
from data_pipelines.decoding.base import MAX_PIXELS, check_size
from data_pipelines.errors import VideoDecodeError

MAX_HOURS = 48
# No codec reorders a frame further than this.
MAX_REORDER = 16
_HEAD_PACKET_COUNT, _HEAD_BYTES = 512, 1 << 22
# DivX pads a stream with packets that hold no picture, and some are marked as keyframes.
PLACEHOLDER_BYTES = 12


class TimedPacket(NamedTuple):
    """A packet, with the timestamp that orders it."""

    timestamp: int
    packet: av.Packet


class Demuxer:
    """Reads a file's main video stream from any time, at a cost that does not grow with its length.

    MPEG-TS, MPEG-PS, FLV and paletted files are first demuxed in full, once for each version.

    Attributes:
        timestamp_source: `pts`; `dts`, if frames have no presentation times, as in AVI; or
            `count`, if neither is reliable and every read starts at the first packet.
        time_base: The unit of timestamps, in seconds.
        entry_timestamp: That of the first keyframe.
        entry_packet: That keyframe.
        first_timestamp, last_timestamp: Those of the first and last displayed frames.
        frame_interval: The median difference between the timestamps of consecutive frames.
        is_evenly_spaced: Whether all such differences seem equal, from the head and the duration.
        keyframe_interval: The largest such difference between the initial keyframes.
        all_flagged_as_keyframes: Whether a codec with inter frames has only keyframe flags, which
            is also what a container without a keyframe table reports.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._index: mpeg_index.MpegIndex | None = None
        self._side_data_changes: side_data.Changes = []
        self._open_container()
        try:
            self._probe_stream()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._container.close()

    def read_from(self, timestamp: int) -> Iterator[TimedPacket]:
        """Yields packets from a keyframe at or before `timestamp`, with the decoder reset."""
        timestamp = max(timestamp, self.entry_timestamp)
        if (packets := self._seek_keyframe(timestamp)) is None:
            self.close()
            self._open_container()
            packets = self._read_timed_packets()
            packets = itertools.dropwhile(lambda p: p.timestamp != self.entry_timestamp, packets)
        if changes := self._side_data_changes:
            return (TimedPacket(t, side_data.attach_current(p, t, changes)) for t, p in packets)
        return packets

    def _seek_keyframe(self, timestamp: int) -> Iterator[TimedPacket] | None:
        """Seeks by index, or else by timestamp, retrying from earlier if a seek overshoots."""
        if self._index:
            return self._seek_by_index(self._index, timestamp)
        second = round(1 / self.time_base)
        for backoff_seconds in (0, 1, 4, 16, 64, 256) if self.timestamp_source != "count" else ():
            try:
                self._container.seek(timestamp - backoff_seconds * second, stream=self.stream)
            except av.FFmpegError:
                continue
            packets = self._read_timed_packets()
            packets = itertools.dropwhile(lambda p: not p.packet.is_keyframe, packets)
            if (keyframe := next(packets, None)) and keyframe.timestamp <= timestamp:
                return itertools.chain([keyframe], packets)
        return None

    def _seek_by_index(
        self, index: mpeg_index.MpegIndex, timestamp: int
    ) -> Iterator[TimedPacket] | None:
        for point in index.find_seek_points(timestamp):
            self._container.seek(point.seek_position, unsupported_byte_offset=True)
            packets = self._demux_packets()
            later = (p for p in packets if p.pos is not None and p.pos >= point.anchor_position)
            anchor = next(later, None)
            if anchor and (anchor.pos, anchor.size) == (point.anchor_position, point.anchor_size):
                timed = self._add_timestamps(itertools.chain([anchor], packets), point.anchor_index)
                return itertools.islice(timed, point.keyframe_index - point.anchor_index, None)
        return None

    def measure_truncation(self) -> float:
        """Returns the seconds that the packets lack of the header's duration, if significant."""
        if self._index:  # These formats have no duration in a header.
            return 0.0
        stream, container = self.stream, self._container
        declared = float((stream.duration or 0) * (stream.time_base or 0))
        first, interval, time_base = self.first_timestamp, self.frame_interval, self.time_base
        if container.format.name == "avi":  # FFmpeg corrects its duration, but not its count.
            declared = stream.frames * float(stream.time_base or 0)
        elif not declared and len(container.streams) == 1 and container.duration:
            declared = container.duration / av.time_base - max(0, first * time_base)
        missing = declared - (self.last_timestamp - first + interval) * time_base
        return missing if missing > max(0.05 * declared, 4 * interval * time_base) else 0.0

    def _open_container(self) -> None:
        # Decoders pad their frames.
        decoder_options: dict = {"max_pixels": str(MAX_PIXELS + (1 << 20))}
        self._container = av.open(
            os.path.abspath(self.path),
            # The whitelist keeps a playlist that is named like a video from reaching the network.
            container_options={"protocol_whitelist": "file"},
            options=decoder_options,
        )
        try:
            self.stream = self._select_main_stream()
        except VideoDecodeError:
            self.close()
            raise
        self.stream.codec_context.thread_count = 1  # The loader runs many decoders at once.
        self.stream.codec_context.options = decoder_options
        self._latest_extradata: PacketSideData | None = None
        if self._container.format.name in mpeg_index.FORMATS:
            # At a restart, FFmpeg's pts generation buffers the rest of the file.
            self._container.flags &= ~Flags.gen_pts.value

    def _select_main_stream(self) -> av.VideoStream:
        """Skips cover art, and prefers the default stream, then the largest."""
        streams = self._container.streams.video
        videos = [stream for stream in streams if not stream.disposition & Disposition.attached_pic]
        if not videos:
            raise VideoDecodeError(self.path, "it has no video stream")
        if not (videos := [stream for stream in videos if stream.codec_context]):
            raise VideoDecodeError(self.path, "there is no decoder for its codec")
        main = max(videos, key=lambda s: (bool(s.disposition & Disposition.default), s.cctx.width))
        check_size(self.path, main.cctx.width, main.cctx.height)
        if not main.cctx.width:
            raise VideoDecodeError(self.path, "its frames are damaged, or exceed 8K (8192x4320)")
        return main

    def _probe_stream(self) -> None:
        """Reads the start of the stream and, if there is more, its end."""
        packets, head, size = self._demux_packets(), [], 0
        for packet in packets:
            head.append(packet)
            size += packet.size
            is_large = size > _HEAD_BYTES and len(head) > 2 * MAX_REORDER
            if is_large or len(head) == _HEAD_PACKET_COUNT:
                break
        following = list(itertools.islice(packets, 1))
        is_whole_stream, packets = not following, itertools.chain(head, following, packets)
        if (format_name := self._container.format.name) in mpeg_index.FORMATS:
            self._index = self._scan_once(
                "index", lambda: mpeg_index.build_index(packets, format_name, self.stream.cctx.name)
            )
        self.timestamp_source = self._select_timestamp_source(head)
        if side_data.may_change(format_name, head):
            self._side_data_changes = self._scan_once(
                "side data",
                lambda: side_data.collect_changes(self._add_timestamps(packets), self.stream),
            )
        self._measure_timing(head, is_whole_stream)
        head_timestamps = (timestamp for timestamp, _ in self._add_timestamps(iter(head)))
        if not is_whole_stream and self.last_timestamp < max(head_timestamps):
            self.timestamp_source = "count"  # Timestamps restart, as in concatenated recordings.
            self._measure_timing(head, is_whole_stream)
        if (self.last_timestamp - self.first_timestamp) * self.time_base > MAX_HOURS * 3600:
            raise VideoDecodeError(self.path, f"it lasts over {MAX_HOURS} hours")

    def _scan_once[T](self, kind: str, scan: Callable[[], T]) -> T:
        return caching.get_or_compute(kind, caching.hash_file_versions([self.path]), scan)

    def _select_timestamp_source(self, head: list[av.Packet]) -> str:
        if self._index:
            return self._index.timestamp_source
        if self.stream.time_base is None:
            return "count"
        second = 1 / self.stream.time_base
        has_pts = self._container.format.name not in ("avi", "mpegvideo")
        for source in ("pts", "dts") if has_pts else ("dts",):
            timestamps = [getattr(packet, source) for packet in head]
            if None in timestamps or 2 * len(set(timestamps)) <= len(timestamps):
                continue
            intervals = np.diff(sorted(set(timestamps)))
            tolerance = max(second / 2, MAX_REORDER * intervals.max(initial=0))
            if np.diff(timestamps).min(initial=0) >= -tolerance:
                return source
        return "count"

    def _measure_timing(self, head: list[av.Packet], is_whole_stream: bool) -> None:
        # FFmpeg's guess comes from timestamps, which discontinuities distort.
        rate = (self._index and self.stream.cctx.framerate) or self.stream.guessed_rate
        period = 1 / float(rate or 25)
        is_counted = self.timestamp_source == "count"
        self.time_base = period if is_counted else float(self.stream.time_base or 0)
        if not (packets := list(self._add_timestamps(iter(head)))):
            raise VideoDecodeError(self.path, "it has no frames")
        keyframes = [p for p in packets if p.packet.is_keyframe]
        intra_only = self.stream.cctx.codec.intra_only
        self.all_flagged_as_keyframes = len(keyframes) == len(packets) and not intra_only
        # Packets before the first keyframe cannot be decoded.
        entry, self.entry_packet = (keyframes or packets)[0]
        self.entry_timestamp = entry
        displayed = sorted({t for t, packet in packets if t >= entry and not packet.is_discard})
        if not displayed:  # An edit list hides all of the head.
            rest = (t for t, packet in self.read_from(entry) if not packet.is_discard)
            displayed = sorted(set(itertools.islice(rest, 2 * MAX_REORDER)))
        if not displayed:
            raise VideoDecodeError(self.path, "it has no frames")
        self.first_timestamp, self.last_timestamp = displayed[0], displayed[-1]
        intervals = np.diff(displayed) if len(displayed) > 1 else [period / self.time_base]
        self.frame_interval = float(np.median(intervals))
        boundaries = [entry, *(p.timestamp for p in keyframes), self.last_timestamp]
        self.keyframe_interval = int(np.diff(boundaries).max())
        if not is_whole_stream:
            self.last_timestamp = self._find_last_timestamp()
        remainder = (self.last_timestamp - self.first_timestamp) % self.frame_interval
        self.is_evenly_spaced = not np.ptp(intervals) and not remainder

    def _find_last_timestamp(self) -> int:
        if self._index:
            return int(np.nanmax(self._index.timestamps))
        container = self._container
        end_seconds = ((container.start_time or 0) + (container.duration or 0)) / av.time_base
        # Edit lists can hide all that follows the end.
        for timestamp in (round(end_seconds / self.time_base), self.first_timestamp):
            timestamps = (t for t, packet in self.read_from(timestamp) if not packet.is_discard)
            if tail := collections.deque(timestamps, 2 * MAX_REORDER):
                return max(tail)
        return self.first_timestamp

    def _demux_packets(self) -> Iterator[av.Packet]:
        packets = (packet for packet in self._container.demux(self.stream) if packet.size)
        is_mp4 = "mp4" in self._container.format.name
        return map(self._repeat_extradata, packets) if is_mp4 else packets

    def _repeat_extradata(self, packet: av.Packet) -> av.Packet:
        """The MP4 demuxer emits a change of sample description once, possibly during a scan."""
        if packet.has_sidedata("new_extradata"):
            self._latest_extradata = packet.get_sidedata("new_extradata")
        elif self._latest_extradata and packet.is_keyframe:
            packet.set_sidedata(self._latest_extradata)
        return packet

    def _read_timed_packets(self) -> Iterator[TimedPacket]:
        return self._add_timestamps(self._demux_packets())

    def _add_timestamps(
        self, packets: Iterator[av.Packet], first_index: int = 0
    ) -> Iterator[TimedPacket]:
        timestamp = None
        for packet_index, packet in enumerate(packets, first_index):
            if self._index:
                if packet_index == len(self._index.timestamps):  # The file has grown.
                    return
                indexed = self._index.timestamps.item(packet_index)
                packet.pts = packet.dts = None if math.isnan(indexed) else int(indexed)
            elif self.timestamp_source == "count":
                packet.pts = packet.dts = packet_index
            if self.timestamp_source != "pts" and packet.size <= PLACEHOLDER_BYTES:
                packet.is_keyframe = False
            packet_timestamp = packet.pts if self.timestamp_source == "pts" else packet.dts
            timestamp = timestamp if packet_timestamp is None else packet_timestamp
            if timestamp is not None:
                yield TimedPacket(timestamp, packet)
