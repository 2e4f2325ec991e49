"""Counts, times, order and seeking."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from data_pipelines import read_video
from data_pipelines.clip_reader import ClipReader
from data_pipelines.decoding.demuxer import Demuxer
from data_pipelines.errors import VideoDecodeError
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from data_pipelines.views import Adjacent
from tests.data_pipelines.files import (
    decode_frame_indices,
    read_frame_indices,
    remux_video,
    replace_packet_data,
    write_numbered_video,
)

ENCODINGS = {
    "plain.mp4": {},
    "open_gop.mp4": {"x264-params": "open-gop=1:b-adapt=0", "bf": "3"},
    "one_keyframe.mp4": {"g": "9999"},
    "fragmented.mp4": {"container": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mp4": {"codec": "libx265", "x265-params": "keyint=10:log-level=none:pools=1"},
    "av1.mp4": {"codec": "libsvtav1", "g": "30", "preset": "12"},
    "plain.mkv": {},
    "plain.flv": {},
    "seeks_badly.ts": {},
    "mpeg2.mpg": {"codec": "mpeg2video", "bf": "2", "qmax": "4"},
    "windows.wmv": {"codec": "wmv2", "qmax": "4"},
    "b_frames.avi": {"bf": "2", "b_strategy": "0"},
    "mpeg4.avi": {"codec": "mpeg4", "bf": "2"},
    "no_timestamps.h264": {},
    "no_duration.webm": {"codec": "libvpx-vp9", "g": "10", "deadline": "realtime"},
    "live.webm": {"codec": "libvpx", "g": "10", "deadline": "realtime", "container": {"live": "1"}},
}


def check_random_access(path, count):
    assert read_frame_indices(read_video(path)) == [index % 256 for index in range(count)]
    requests = [
        [0, 4, count - 1, count - 1],
        [19, 20, 21],
        *([i] for i in range(count - 14, count)),
    ]
    with Video(path).open() as reader:
        assert reader.duration == pytest.approx((count - 1) / 25, abs=1e-3)
        assert not reader.truncated_seconds
        for requested in [*requests, *requests[:2]]:
            assert read_frame_indices(reader.read_frames(np.array(requested) / 25, 24)) == [
                i % 256 for i in requested
            ]


# The longer is measured from its two ends alone.
@pytest.mark.parametrize("count", [40, pytest.param(620, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ENCODINGS)
def test_random_access_returns_requested_frames(tmp_path, name, count):
    # As root, the AV1 encoder leaves its caller at real-time priority, which starves later tests.
    with ThreadPoolExecutor(1) as thread:
        path = thread.submit(
            write_numbered_video, tmp_path / name, count, **ENCODINGS[name]
        ).result()
    check_random_access(path, count)


def test_packed_b_frames_keep_their_order(tmp_path):
    def pack_b_frames(packets):
        payloads, marker = [bytes(packet) for packet in packets], b"\0\0\1\xb6"
        is_b = [data[data.index(marker) + 4] >> 6 == 2 for data in payloads]
        payloads[0] = payloads[0].replace(marker, b"\0\0\1\xb2DivX503b1393p" + marker, 1)
        for b, group in itertools.groupby(range(len(payloads)), is_b.__getitem__):
            if b:
                first, *_, last = list(group) * 2
                payloads[first - 1] += payloads[first]
                payloads[first : last + 1] = [*payloads[first + 1 : last + 1], marker + b"\x50\x9f"]
        for index, packet in enumerate(packets):
            packet.pts = packet.dts = index
        return map(replace_packet_data, packets, payloads)

    plain = write_numbered_video(tmp_path / "plain.avi", 61, codec="mpeg4", bf="2")
    check_random_access(remux_video(plain, tmp_path / "packed.avi", pack_b_frames), 61)


def test_timestamp_gap_repeats_frame(tmp_path):
    timestamps = [*range(10), *range(15, 35)]
    path = write_numbered_video(
        tmp_path / "a.avi", codec="mpeg4", timestamps=timestamps, time_base=Fraction(1, 25)
    )
    assert len(read_video(path)) == 30
    assert decode_frame_indices(path, np.array([9, 14, 15, 34]) / 25) == [9, 9, 10, 29]


@pytest.mark.parametrize(("frames", "first"), [(-7, 7), (50, 0)])
def test_time_starts_at_first_displayed_frame(tmp_path, frames, first):
    def shift_timestamps(packets):
        for packet in packets:
            packet.pts, packet.dts = packet.pts + 512 * frames, packet.dts + 512 * frames
        return packets

    path = remux_video(
        write_numbered_video(tmp_path / "a.mp4"), tmp_path / "b.mp4", shift_timestamps
    )
    assert read_frame_indices(read_video(path)) == list(range(first, 30))
    assert decode_frame_indices(path, [0, 0.4, (29 - first) / 25]) == [first, first + 10, 29]


def test_variable_rate_is_sampled_by_time(tmp_path):
    timestamps = [2000 + 20 * i for i in range(15)] + [2300 + 100 * i for i in range(14)] + [60_000]
    path = write_numbered_video(tmp_path / "v.mkv", timestamps=timestamps)
    assert decode_frame_indices(path, [0, 0.1, 0.2, 0.3, 0.8, 1.6, 50, 58]) == [
        0,
        5,
        10,
        15,
        20,
        28,
        28,
        29,
    ]


@pytest.mark.parametrize("count", [30, 600])
def test_concatenated_recordings_play_in_order(tmp_path, count):
    parts = [
        write_numbered_video(tmp_path / f"{i}.ts", n, first=i) for i, n in ((0, count), (count, 40))
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    check_random_access(str(tmp_path / "joined.ts"), count + 40)


@pytest.mark.parametrize("name", ["a.avi", "a.mp4"])
def test_every_start_at_ntsc_rate_gives_whole_clip(tmp_path, name):
    video = Video(write_numbered_video(tmp_path / name, rate=Fraction(30000, 1001)))
    clips = ClipReader(ClipConfig(4, 48, 30000 / 1001), [Adjacent(1)]).read_uniform_clips(video, 27)
    with video.open() as reader:
        assert read_frame_indices(reader.read_frames(np.arange(30) * 1001 / 30000, None)) == list(
            range(30)
        )
    assert clips.shape == (27, 4, 48, 48, 3)


@pytest.mark.parametrize("count", [1, 2, 7])
def test_short_video_fills_triplet(tmp_path, count):
    video = Video(write_numbered_video(tmp_path / "a.mp4", count))
    triplet = ClipReader(ClipConfig(8, 16, 6), [Adjacent(3)]).read_random_clips(
        video, np.random.default_rng(0)
    )[0]
    assert triplet.shape == (3, 8, 16, 16, 3)


@pytest.mark.parametrize("name", ["plain.mp4", "plain.mkv", "mpeg4.avi"])
def test_seek_to_end_reads_few_packets(tmp_path, name, monkeypatch):
    path, read, original = (
        write_numbered_video(tmp_path / name, 4000, **ENCODINGS[name]),
        [],
        Demuxer._demux_packets,
    )
    monkeypatch.setattr(
        Demuxer, "_demux_packets", lambda self: (read.append(1) or p for p in original(self))
    )
    assert decode_frame_indices(path, [3990 / 25]) == [3990 % 256] and len(read) < 1000


def test_video_over_max_duration_is_rejected(tmp_path):
    path = write_numbered_video(tmp_path / "a.mkv", 2, timestamps=[0, 49 * 3600_000])
    with pytest.raises(VideoDecodeError, match="over 48 hours"):
        read_video(path)


def test_random_access_equals_sequential_decoding_on_real_files(real_data):
    files = [*(real_data / "formats").iterdir(), *(real_data / "originals").glob("*/*")]
    assert files
    for path in map(str, files):
        frames = read_video(path)
        with Video(path).open() as reader:
            times = np.linspace(0, reader.duration, round(reader.duration * reader.frame_rate) + 1)
            assert 0 <= len(times) - len(frames) <= 1 and not reader.truncated_seconds, path
            for distance_from_end in {1, len(frames) // 3 + 1, len(frames)}:
                np.testing.assert_array_equal(
                    reader.read_frames(times[[-distance_from_end]], None)[0],
                    frames[-distance_from_end],
                )
