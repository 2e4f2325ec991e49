"""MPEG-TS and MPEG-PS timestamps that jump, restart or wrap."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from data_pipelines import read_video
from data_pipelines.decoding.demuxer import Demuxer
from data_pipelines.videos import Video
from tests.data_pipelines.files import (
    decode_frame_indices,
    read_frame_indices,
    write_numbered_video,
)

WRAP_FRAME = 2**33 // 3600
ENCODINGS = {
    "h264.ts": {"bf": "2", "preset": "veryfast"},
    "mpeg2.ts": {"codec": "mpeg2video", "bf": "2", "qmax": "4"},
    "mpeg2.mpg": {"codec": "mpeg2video", "bf": "2", "qmax": "4"},
    "mpeg1.mpg": {"codec": "mpeg1video", "qmax": "4"},
    "h264.mpg": {"bf": "2", "preset": "veryfast"},
}
# The first timestamp of each segment, in frames, and its frame count.
SEGMENTS = {
    "jump": [(0, 50), (90_000, 50)],
    "restart": [(0, 30), (0, 30), (0, 30)],
    "short overlap": [(100, 30), (128, 30)],
    "jump and return": [(0, 530), (90_000, 20), (560, 60)],
    "late restart": [(0, 530), (400, 200)],
    "restart below the start": [(90_000, 30), (0, 30), (2_000_000, 30), (50, 30)],
    "wrap": [(WRAP_FRAME - 30, 80)],
    "wrap after a jump": [(2000, 30), (WRAP_FRAME - 30, 80)],
}


def join_segments(path, segments, **options):
    """Concatenates the bytes of separately encoded segments, and returns the frame count."""
    data, total = b"", 0
    for start, count in segments:
        timestamps = range(start, start + count)
        write_numbered_video(
            path, count, first=total, timestamps=timestamps, time_base=Fraction(1, 25), **options
        )
        data, total = data + Path(path).read_bytes(), total + count
    Path(path).write_bytes(data)
    return total


def check_continuous(path, count):
    expected = np.arange(count) % 256
    with Video(str(path)).open() as reader:
        assert reader.duration == pytest.approx((count - 1) / 25, abs=1e-3)
        assert not reader.truncated_seconds
        assert (
            read_frame_indices(reader.read_frames(np.arange(count) / 25, 24)) == expected.tolist()
        )
        for index in range(count - 1, 0, -count // 12):
            assert read_frame_indices(reader.read_frames(np.array([index / 25]), 24)) == [
                expected[index]
            ]


@pytest.mark.parametrize("case", SEGMENTS)
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("h264.ts", "mpeg2.mpg") else pytest.mark.slow)
        for name in ENCODINGS
    ],
)
def test_time_is_continuous_across_segments(tmp_path, name, case):
    count = join_segments(tmp_path / name, SEGMENTS[case], **ENCODINGS[name])
    check_continuous(tmp_path / name, count)


def test_b_frames_may_be_reordered_across_jump(tmp_path):
    timestamps = [*range(15), *range(90_000, 90_025)]
    options = {"timestamps": timestamps, "time_base": Fraction(1, 25), "bf": "3", "b_strategy": "0"}
    check_continuous(write_numbered_video(tmp_path / "a.ts", 40, **options), 40)


def test_short_gap_repeats_frame(tmp_path):
    join_segments(tmp_path / "a.ts", [(10, 25), (135, 25)])
    assert decode_frame_indices(tmp_path / "a.ts", [0.96, 3, 5]) == [24, 24, 25]


def test_read_video_returns_every_segment(tmp_path):
    count = join_segments(tmp_path / "a.ts", SEGMENTS["restart below the start"])
    assert read_frame_indices(read_video(tmp_path / "a.ts")) == list(range(count))


def test_stream_is_indexed_only_once(tmp_path, monkeypatch):
    path, packets, original = (
        write_numbered_video(tmp_path / "a.ts", 1500, preset="veryfast"),
        [],
        Demuxer._demux_packets,
    )
    decode_frame_indices(path, [0])
    monkeypatch.setattr(
        Demuxer, "_demux_packets", lambda self: (packets.append(1) or p for p in original(self))
    )
    assert decode_frame_indices(path, [1490 / 25]) == [1490 % 256]
    assert len(packets) < 700


def test_rewritten_stream_is_indexed_again(tmp_path):
    decode_frame_indices(write_numbered_video(tmp_path / "a.ts", 30), [0])
    check_continuous(tmp_path / "a.ts", join_segments(tmp_path / "a.ts", SEGMENTS["jump"]))
