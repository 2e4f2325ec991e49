"""Geometry and color."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from data_pipelines import read_video
from data_pipelines.errors import VideoDecodeError
from data_pipelines.videos import Video
from tests.data_pipelines.files import (
    decode_frame_indices,
    draw_numbered_frame,
    encode_file,
    read_frame_indices,
    write_numbered_video,
)

FIXED_POINT_ONE = 1 << 16


def decode_uniform_color(path, yuv, pixel_format="yuv444p", **tags):
    """Writes one color losslessly, and returns the RGB that it reads as."""
    frame = av.VideoFrame(64, 48, pixel_format)
    for plane, value in zip(frame.planes, yuv, strict=True):
        np.frombuffer(plane, np.uint16 if "10" in pixel_format else np.uint8)[:] = value

    def configure(stream):
        stream.cctx.pix_fmt = pixel_format
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    return read_video(encode_file(path, [frame], configure=configure, crf="0"))[0, 9, 9].tolist()


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_is_applied(tmp_path, degrees):
    upright = read_video(write_numbered_video(tmp_path / "a.mp4"))
    rotated = write_numbered_video(
        tmp_path / "b.mp4", configure=lambda s: s.set_display_rotation(degrees)
    )
    np.testing.assert_array_equal(read_video(rotated), np.rot90(upright, degrees // 90, (1, 2)))


@pytest.mark.parametrize(("x", "y"), [(-1, 1), (1, -1)])
def test_mirroring_is_applied(tmp_path, x, y):
    matrix = [x * FIXED_POINT_ONE, 0, 0, 0, y * FIXED_POINT_ONE, 0, 0, 0, 1 << 30]
    upright = read_video(write_numbered_video(tmp_path / "a.mp4"))
    mirrored = write_numbered_video(
        tmp_path / "b.mp4", configure=lambda s: s.set_display_matrix(matrix)
    )
    np.testing.assert_array_equal(read_video(mirrored), upright[:, ::y, ::x])


def test_pixel_aspect_applies_before_rotation(tmp_path):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(90)

    assert read_video(
        write_numbered_video(tmp_path / "a.mp4", configure=configure_stream)
    ).shape == (
        30,
        128,
        48,
        3,
    )


def test_small_odd_frame_keeps_size(tmp_path):
    frames = [av.VideoFrame.from_ndarray(np.zeros((47, 65, 3), np.uint8), "rgb24")]
    with Video(encode_file(tmp_path / "a.webm", frames, codec="libvpx-vp9")).open() as reader:
        assert reader.read_frames(np.zeros(1), 256)[0].shape == (47, 65, 3)


def test_change_of_size_gives_one_shape(tmp_path):
    larger = [draw_numbered_frame(30 + i).repeat(2, 0).repeat(2, 1) for i in range(30)]
    frames = [av.VideoFrame.from_ndarray(pixels, "rgb24") for pixels in larger]
    parts = write_numbered_video(tmp_path / "a.h264"), encode_file(tmp_path / "b.h264", frames)
    (tmp_path / "c.h264").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    assert read_frame_indices(read_video(tmp_path / "c.h264")) == list(range(60))
    assert decode_frame_indices(tmp_path / "c.h264", [0, 2]) == [0, 50]


@pytest.mark.parametrize(
    ("yuv", "tags", "rgb"),
    [
        ((63, 102, 240), {"colorspace": 1}, (255, 1, 0)),
        ((63, 102, 240), {"colorspace": 6}, (233, 0, 2)),
        ((63, 102, 240), {}, (233, 0, 2)),
        ((16, 128, 128), {"color_range": 2}, (16, 16, 16)),
        ((16, 128, 128), {"color_range": 1}, (0, 0, 0)),
        ((502, 512, 512), {"pixel_format": "yuv420p10le"}, (128, 128, 128)),
        ((63, 102, 240), {"colorspace": 3}, (233, 0, 2)),
        ((74, 97, 240), {"colorspace": 10}, (255, 0, 0)),
        ((63, 102, 240), {"colorspace": 12, "color_primaries": 1}, (255, 1, 0)),
        ((100, 108, 188), {"colorspace": 8, "color_range": 2}, (180, 80, 60)),
        ((100, 108, 188), {"colorspace": 8, "pixel_format": "yuv420p"}, (191, 75, 51)),
    ],
)
def test_color_conversion_follows_tags(tmp_path, yuv, tags, rgb):
    assert decode_uniform_color(tmp_path / "a.mp4", yuv, **tags) == pytest.approx(rgb, abs=2)


def test_unsupported_color_matrix_is_named(tmp_path):
    with pytest.raises(VideoDecodeError, match="color matrix, ICtCp,"):
        decode_uniform_color(tmp_path / "a.mp4", (100, 128, 128), colorspace=14)


@pytest.mark.parametrize(("transfer", "white", "peak"), [(16, 0.5807, 0.7518), (18, 0.75, 1)])
def test_hdr_is_tone_mapped(tmp_path, transfer, white, peak):
    """BT.2408 gives each curve's signal for reference white, and BT.2100 that for 1,000 nits."""
    tags = {
        "color_trc": transfer,
        "color_primaries": 9,
        "colorspace": 9,
        "pixel_format": "yuv420p10le",
    }
    grays = [
        decode_uniform_color(tmp_path / "a.mp4", (64 + round(876 * x), 512, 512), **tags)
        for x in (0, white, peak)
    ]
    curve = 255 * ((1 + 0.203**2) / 2) ** (1 / 2.4)
    np.testing.assert_allclose(grays, np.outer([0, curve, 255], np.ones(3)), atol=3)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        ("gray.mkv", "ffv1", "gray"),
        ("alpha.mov", "png", "rgba"),
        ("palette.gif", "gif", "rgb8"),
        ("camera.avi", "mjpeg", "yuvj422p"),
        ("raw.y4m", "rawvideo", "yuv420p"),
    ],
)
def test_other_pixel_formats_become_rgb(tmp_path, name, codec, pixel_format):
    path = write_numbered_video(
        tmp_path / name, codec=codec, configure=lambda s: setattr(s.cctx, "pix_fmt", pixel_format)
    )
    assert read_frame_indices(read_video(path)) == list(range(30))
    assert decode_frame_indices(path, [0.2, 1]) == [5, 25]


def test_interlaced_video_gives_whole_frames(tmp_path):
    path = write_numbered_video(tmp_path / "a.ts", flags="+ildct+ilme")
    assert decode_frame_indices(path, np.arange(30) / 25) == list(range(30))


def test_preview_stream_is_ignored(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as file:
        preview, main = (file.add_stream("mpeg4", 25, width=w, height=48) for w in (16, 64))
        for frame in [av.VideoFrame.from_ndarray(draw_numbered_frame(5), "rgb24"), None]:
            file.mux([*preview.encode(frame), *main.encode(frame)])
    assert read_video(tmp_path / "a.mkv").shape == (1, 48, 64, 3)
