"""State that a decoder gets from earlier packets: palettes, orientation and intra refresh."""

import struct

import av
import numpy as np
import pytest
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from data_pipelines import read_video
from data_pipelines.videos import Video
from tests.data_pipelines.files import (
    decode_frame_indices,
    draw_numbered_frame,
    encode_file,
    read_frame_indices,
    remux_video,
    replace_packet_data,
    write_numbered_video,
)

REFRESH = {"x264-params": "intra-refresh=1:keyint=10:scenecut=0", "bf": "0"}


def read_frames(path, indices):
    with Video(str(path)).open() as reader:
        return np.array(reader.read_frames(np.array(indices) / 25, None))


def write_paletted(path, codec, palette_count, frame_count):
    """Returns the RGB frames that it writes, with `palette_count` palettes in turn."""
    rng = np.random.default_rng(0)
    indices = rng.integers(0, 256, (frame_count, 8, 8), np.uint8)
    palettes = rng.integers(0, 256, (palette_count, 256, 4), np.uint8) | np.uint8([255, 0, 0, 0])
    pairs = list(zip(indices, palettes.repeat(frame_count // palette_count, 0), strict=True))
    frames = [av.VideoFrame.from_ndarray(pair, "pal8") for pair in pairs]
    encode_file(path, frames, codec=codec, pixel_format="pal8")
    return np.array([palette[pixels, 1:] for pixels, palette in pairs])


@pytest.mark.parametrize("name", ["a.avi", "a.mov"])
def test_paletted_video_has_its_colors(tmp_path, name):
    expected = write_paletted(tmp_path / name, "rawvideo", 1, 25)
    np.testing.assert_array_equal(read_video(tmp_path / name), expected)


def test_timed_read_uses_palette_of_its_frame(tmp_path):
    expected = write_paletted(tmp_path / "a.avi", "rawvideo", 10, 700)
    with Video(str(tmp_path / "a.avi")).open() as reader:
        for index in (699, 0, 560, 559, 100):
            (frame,) = reader.read_frames(np.array([index / 25]), None)
            np.testing.assert_array_equal(frame, expected[index])


def test_gray_quicktime_rle_has_its_levels(tmp_path):
    path = write_numbered_video(tmp_path / "a.mov", codec="qtrle", pixel_format="gray")
    np.testing.assert_allclose(read_frames(path, [20])[0], draw_numbered_frame(20), atol=1)


def insert_orientation(packets, indices):
    """Adds a display orientation SEI of 90 degrees to the packets at `indices`."""
    codec = packets[0].stream.cctx.name
    # Type 47, 3 bytes: no cancellation or flips, a quarter turn, and persistence.
    message = b"\x2f\x03" + (0x4000 << 5 | (0b01010 if codec == "h264" else 0b11000)).to_bytes(3)
    unit = (b"\x06" if codec == "h264" else b"\x4e\x01") + message + b"\x80"
    for index in indices:
        data = struct.pack(">I", len(unit)) + unit + bytes(packets[index])
        packets[index] = replace_packet_data(packets[index], data)
    return packets


@pytest.mark.parametrize("name", ["b.mp4", "b.ts"])
@pytest.mark.parametrize(
    "options",
    [{}, {"codec": "libx265", "x265-params": "keyint=10:log-level=none:pools=1"}],
    ids=["h264", "hevc"],
)
def test_initial_orientation_applies_to_all_reads(tmp_path, name, options):
    upright = write_numbered_video(tmp_path / "a.mp4", **options)
    path = remux_video(upright, tmp_path / name, lambda packets: insert_orientation(packets, [0]))
    expected = np.rot90(read_video(upright), 1, (1, 2))
    np.testing.assert_array_equal(read_frames(path, [25, 26]), expected[25:27])


def test_later_orientation_is_ignored(tmp_path):
    upright = write_numbered_video(tmp_path / "a.mp4")
    path = remux_video(
        upright, tmp_path / "b.mp4", lambda packets: insert_orientation(packets, [20])
    )
    np.testing.assert_array_equal(read_frames(path, [20]), read_video(upright)[[20]])


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_intra_refresh_is_readable_at_every_time(tmp_path, name):
    path = write_numbered_video(tmp_path / name, 60, **REFRESH)
    assert [decode_frame_indices(path, [index / 25])[0] for index in range(60)] == list(range(60))


@pytest.mark.parametrize("name", ["b.mkv", "b.ts"])
def test_recovery_point_start_waits_for_refresh(tmp_path, name):
    path = remux_video(
        write_numbered_video(tmp_path / "a.ts", 60, **REFRESH), tmp_path / name, lambda p: p[20:]
    )
    expected = read_frame_indices(read_video(path))
    assert expected[0] > 20
    assert decode_frame_indices(path, np.arange(len(expected)) / 25) == expected


def test_uncoded_frames_repeat_previous_frame(tmp_path):
    def blank_packets(packets):
        packets[5:15] = [
            replace_packet_data(packet, b"\0\0\1\xb6\x50\x9f") for packet in packets[5:15]
        ]
        return packets

    source = write_numbered_video(tmp_path / "a.avi", codec="mpeg4", g="15")
    path = remux_video(source, tmp_path / "b.avi", blank_packets)
    assert decode_frame_indices(path, np.array([4, 10, 15]) / 25) == [4, 4, 15]


@pytest.mark.parametrize("name", ["c.mov", "c.flv"])
def test_change_of_codec_header_applies_after_seek(tmp_path, name):
    first = write_numbered_video(tmp_path / "a.mp4", bf="0")
    second = write_numbered_video(tmp_path / "b.mp4", first=30, bf="0", coder="cavlc", crf="20")

    def append_second(packets):
        with av.open(second) as container:
            more = [packet for packet in container.demux(video=0) if packet.size]
            extradata = container.streams.video[0].cctx.extradata
        for packet in more:
            packet.pts, packet.dts = packet.pts + 30 * 512, packet.dts + 30 * 512
        side_data = PacketSideData(
            packet_sidedata_type_from_literal("new_extradata"), len(extradata)
        )
        side_data.update(extradata)
        more[0].set_sidedata(side_data)
        return packets + more

    path = remux_video(first, tmp_path / name, append_second)
    with Video(path).open() as reader:
        for index in (45, 5, 55, 31):
            assert read_frame_indices(reader.read_frames(np.array([index / 25]), None)) == [index]
