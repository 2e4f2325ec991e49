"""Damaged and unusual files."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from data_pipelines import read_video, sources
from data_pipelines.errors import VideoDecodeError
from data_pipelines.videos import Video
from tests.data_pipelines.files import (
    decode_frame_indices,
    encode_file,
    read_frame_indices,
    remux_video,
    replace_packet_data,
    write_numbered_video,
)


def write_noise(path, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 48, 64, 3), np.uint8)
    return Path(
        encode_file(path, [av.VideoFrame.from_ndarray(x, "rgb24") for x in pixels], **options)
    )


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    return path


def test_unreadable_files_name_reason(tmp_path):
    (tmp_path / "empty.mp4").touch()
    truncate_file(write_noise(tmp_path / "cut.mp4"))
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux([*stream.encode(frame), *stream.encode()])
    avi = write_noise(tmp_path / "a.avi", codec="mpeg4").read_bytes()
    (tmp_path / "codec.mp4").write_bytes(avi.replace(b"FMP4", b"QQQQ"))
    reasons = {"empty": "invalid", "cut": "invalid", "sound": "no video", "absent": "no such file"}
    for name, reason in (reasons | {"codec": "no decoder"}).items():
        with pytest.raises(VideoDecodeError, match=f"{name}.mp4.*{reason}"):
            read_video(tmp_path / f"{name}.mp4")


def test_non_utf8_tags_are_ignored(tmp_path):
    path = Path(
        write_numbered_video(
            tmp_path / "a.avi", configure=lambda s: s.container.metadata.update(title="QQQQ")
        )
    )
    assert b"QQQQ" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"QQQQ", b"Q\x8c\xffQ"))
    assert len(read_video(path)) == 30


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {"container": {"movflags": "faststart"}}), ("a.avi", {}), ("a.mkv", {})],
)
def test_truncated_file_reports_missing_seconds(tmp_path, name, options, caplog):
    frames = read_video(path := truncate_file(write_noise(tmp_path / name, **options)))
    assert 8 < len(frames) < 20 and "before its header says" in caplog.text
    with Video(str(path)).open() as reader:
        assert reader.duration + reader.truncated_seconds == pytest.approx(29 / 25, abs=0.05)
        assert reader.duration * 25 == pytest.approx(len(frames) - 1, abs=3)
        assert len(reader.read_frames(np.linspace(0, reader.duration, 9), None)) == 9


@pytest.fixture
def corrupt_video(tmp_path):
    def corrupt_packets(packets):
        for index in (8, *range(20, 30)):
            packets[index] = replace_packet_data(packets[index], b"\xff" * packets[index].size)
        return packets

    original = write_numbered_video(tmp_path / "a.mp4", 40, bf="0")
    return remux_video(original, tmp_path / "b.mp4", corrupt_packets)


def test_one_corrupt_packet_is_skipped(corrupt_video):
    assert decode_frame_indices(corrupt_video, np.array([7, 8, 12]) / 25) == [7, 7, 12]
    assert decode_frame_indices(corrupt_video, [1.4]) == [35]
    assert len(read_video(corrupt_video)) == 29


def test_consecutive_corrupt_packets_raise(corrupt_video):
    with pytest.raises(VideoDecodeError, match=r"frames at 1\.0 s cannot be decoded"):
        decode_frame_indices(corrupt_video, [0.6, 1])


def test_missing_first_keyframe_starts_at_next(tmp_path):
    path = remux_video(
        write_numbered_video(tmp_path / "a.mp4"), tmp_path / "b.mkv", lambda p: p[3:]
    )
    assert read_frame_indices(read_video(path)) == list(range(10, 30)) and decode_frame_indices(
        path, [0, 0.2]
    ) == [10, 15]


def test_frames_over_8k_are_rejected(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W8200 H4400 F25:1 C420\nFRAME\n" + bytes(99))
    with pytest.raises(VideoDecodeError, match="exceed 8K"):
        read_video(tmp_path / "a.y4m")


def test_images_over_8k_are_rejected(tmp_path):
    (tmp_path / "frames").mkdir()
    for name in ("1.png", "2.png"):
        Image.new("1", (8200, 4400)).save(tmp_path / "frames" / name)
    (video,) = sources.collect_videos(tmp_path / "frames")
    with pytest.raises(VideoDecodeError, match="exceed 8K"), video.open() as reader:
        reader.read_frames(np.zeros(1), 24)


@pytest.mark.parametrize("name", ["concat:a.mp4", "-i é 日本 %03d.mp4", "caf\udce9.mp4"])
def test_special_file_names_are_literal(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path(write_numbered_video(tmp_path / "a.mp4")).rename(name)
    assert len(read_video(name)) == 30
