"""A packet index for MPEG transport and program streams, whose timestamps may jump or restart."""

import array
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

import av
import numpy as np
from jaxtyping import Bool, Float, Int

FORMATS = ("mpegts", "mpeg")
_TICKS_PER_SECOND, _WRAP_PERIOD = 90_000, 1 << 33
# The ffmpeg command's thresholds for a discontinuity.
_MAX_FORWARD_TICKS, _MAX_BACKWARD_TICKS = 10 * _TICKS_PER_SECOND, _TICKS_PER_SECOND // 10
_MAX_MISSING_FRACTION, _MAX_JITTER_TICKS = 1e-3, _TICKS_PER_SECOND // 2
_PICTURE_HEADER = re.compile(rb"\x00\x00\x01\x00.(.)", re.DOTALL)


class SeekPoint(NamedTuple):
    """How to reach a keyframe by byte position.

    Only a packet that is the first to start in a PES packet has a position. The anchor is the last
    such packet up to the keyframe, and packets are counted from it.
    """

    keyframe_index: int
    anchor_index: int
    anchor_position: int
    anchor_size: int
    seek_position: int


class MpegIndex(NamedTuple):
    """Continuous timestamps for a stream's packets, which are numbered in file order.

    Attributes:
        timestamp_source: As in `Demuxer`.
        timestamps: Each packet's timestamp in ticks, or NaN if it has none.
        keyframe_timestamps: The ascending timestamps of `seek_points`.
        seek_points: The fields of a `SeekPoint` for each keyframe.
    """

    timestamp_source: str
    timestamps: Float[np.ndarray, " packets"]
    keyframe_timestamps: Float[np.ndarray, " keyframes"]
    seek_points: Int[np.ndarray, "keyframes 5"]

    def find_seek_points(self, timestamp: int) -> list[SeekPoint]:
        """Returns the last few keyframes at or before `timestamp`, latest first."""
        end = self.keyframe_timestamps.searchsorted(timestamp, "right")
        return [SeekPoint(*row) for row in self.seek_points[:end][::-1][:3].tolist()]


def build_index(packets: Iterable[av.Packet], format_name: str, codec_name: str) -> MpegIndex:
    """Indexes all of a stream's `packets`, without decoding them."""
    # A program stream's timestamp is sometimes attached to a neighboring picture, which would
    # reorder frames. These codecs have a constant rate, so their picture types give the times.
    rebuilds_times = format_name == "mpeg" and codec_name in ("mpeg1video", "mpeg2video")
    table, is_b_picture = array.array("d"), []
    for packet in packets:
        fields = (
            packet.pts,
            packet.dts,
            packet.duration,
            packet.pos,
            packet.size,
            packet.is_keyframe,
        )
        table.extend(math.nan if field is None else field for field in fields)
        is_b_picture.append(rebuilds_times and _is_b_picture(packet))
    pts, dts, durations, positions, sizes, flags = np.array(table).reshape(-1, 6).T
    if rebuilds_times and (durations > 0).all():
        dts = _rebuild_dts(dts, durations)
        pts = np.where(is_b_picture, dts, np.nan)
    pts, is_keyframe = _infer_missing_pts(pts, dts, durations), flags > 0
    timestamp_source, timestamps = "count", np.arange(len(pts), dtype=float)
    for name, candidate in (("pts", pts), ("dts", dts)):
        is_complete = np.isnan(candidate).sum() < _MAX_MISSING_FRACTION * len(candidate)
        if is_complete and 2 * np.count_nonzero(np.diff(candidate)) >= len(candidate):
            timestamp_source, timestamps = name, np.full(len(candidate), np.nan)
            valid = ~np.isnan(candidate)
            timestamps[valid] = _join_segments(candidate[valid], dts[valid], is_keyframe[valid])
            break
    anchors = np.flatnonzero(~np.isnan(positions))
    keyframes = np.flatnonzero(is_keyframe & ~np.isnan(timestamps))
    keyframes = keyframes[anchors.searchsorted(keyframes, "right") > 0]
    ranks = anchors.searchsorted(keyframes, "right") - 1
    # The parser needs a lead-in to find frame boundaries after a seek.
    seek_positions = np.where(ranks < 2, 0, positions[anchors[np.maximum(ranks - 2, 0)]])
    anchors = anchors[ranks]
    columns = keyframes, anchors, positions[anchors], sizes[anchors], seek_positions
    seek_points = np.column_stack(columns).astype(np.int64)
    return MpegIndex(timestamp_source, timestamps, timestamps[keyframes], seek_points)


def _infer_missing_pts(
    pts: Float[np.ndarray, " n"], dts: Float[np.ndarray, " n"], durations: Float[np.ndarray, " n"]
) -> Float[np.ndarray, " n"]:
    """A reference frame is presented when the B-frames that follow it in the file have ended."""
    references = np.flatnonzero(pts != dts)
    inferred = pts.copy()
    inferred[references] = (dts + durations)[np.append(references, len(pts))[1:] - 1]
    return np.where(np.isnan(pts), inferred, pts)


def _is_b_picture(packet: av.Packet) -> bool:
    """Reads `picture_coding_type` from an MPEG-1 or MPEG-2 picture header."""
    header = _PICTURE_HEADER.search(packet)
    return header is not None and header[1][0] >> 3 & 7 == 3


def _rebuild_dts(
    dts: Float[np.ndarray, " n"], durations: Float[np.ndarray, " n"]
) -> Float[np.ndarray, " n"]:
    """Accumulates `durations`, and keeps only the clear gaps in `dts`."""
    gaps = np.diff(dts)
    is_clear_gap = (gaps > _MAX_JITTER_TICKS) & (gaps <= _MAX_FORWARD_TICKS)
    return np.cumsum([0, *np.where(is_clear_gap, gaps, durations[:-1])])


def _join_segments(
    timestamps: Float[np.ndarray, " n"],
    dts: Float[np.ndarray, " n"],
    is_keyframe: Bool[np.ndarray, " n"],
) -> Float[np.ndarray, " n"]:
    """Returns `timestamps` with each restart and forward jump replaced by one frame interval."""
    timestamps = _unwrap_timestamps(timestamps)
    segments = np.split(timestamps, _find_restarts(timestamps, dts, is_keyframe))
    intervals = np.concatenate([np.diff(np.unique(segment)) for segment in segments])
    frame_interval = round(np.median(intervals)) if len(intervals) else _TICKS_PER_SECOND // 25
    for index in range(1, len(segments)):
        previous, current = segments[index - 1 : index + 1]
        segments[index] = current + previous.max() + frame_interval - current.min()
    # Jumps are closed in presentation order, because B-frames may be reordered across one.
    ordered, ranks = np.unique(np.concatenate(segments), return_inverse=True)
    intervals = np.diff(ordered)
    intervals[intervals > _MAX_FORWARD_TICKS + frame_interval] = frame_interval
    return np.cumsum([ordered[0], *intervals])[ranks]


def _find_restarts(
    timestamps: Float[np.ndarray, " n"],
    dts: Float[np.ndarray, " n"],
    is_keyframe: Bool[np.ndarray, " n"],
) -> list[int]:
    """Returns the indices of the packets at which time goes backward."""
    dts, has_dts = dts.copy(), ~np.isnan(dts)
    dts[has_dts] = _unwrap_timestamps(dts[has_dts])
    is_backward = np.diff(dts, prepend=np.nan) < -_MAX_BACKWARD_TICKS
    restarts, latest = [], -math.inf
    for index, timestamp in enumerate(timestamps.tolist()):
        # A keyframe is presented after all the frames that are decoded before it.
        if timestamp <= latest and (is_keyframe[index] or is_backward[index]):
            restarts.append(index)
            latest = timestamp
        latest = max(latest, timestamp)
    return restarts


def _unwrap_timestamps(timestamps: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return np.unwrap(
        timestamps, discont=_WRAP_PERIOD - 3600 * _TICKS_PER_SECOND, period=_WRAP_PERIOD
    )
