"""A timed read equals a sequential decode, pixel for pixel, for every codec and container."""

import functools
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipelines import read_video
from data_pipelines.videos import Video
from tests.data_pipelines.files import encode_file

FRAME_COUNT = 72
X265 = "keyint=12:log-level=none:pools=1:frame-threads=1"
REFRESH = "intra-refresh=1:keyint=12:scenecut=0"
# Each encoding's keywords for `encode_file`, and the containers that it goes in.
ENCODINGS = {
    "h264": ({"bf": "3"}, "mp4 mov mkv flv ts mpg avi nut h264"),
    "h264-open-gop": ({"x264-params": "open-gop=1:b-adapt=0", "bf": "3"}, "mp4 mkv ts avi h264"),
    "h264-refresh": ({"x264-params": REFRESH, "bf": "0"}, "mp4 mkv flv ts mpg avi h264"),
    "h264-refresh-b": ({"x264-params": REFRESH, "bf": "2"}, "mp4 mkv ts avi h264"),
    "h264-interlaced": ({"flags": "+ildct+ilme"}, "mp4 ts"),
    "h264-10-bit": ({"pixel_format": "yuv420p10le"}, "mp4"),
    "hevc": ({"codec": "libx265", "x265-params": f"{X265}:open-gop=0"}, "mp4 ts hevc"),
    "hevc-open-gop": ({"codec": "libx265", "x265-params": f"{X265}:b-adapt=0"}, "mp4 mkv ts hevc"),
    "hevc-refresh": ({"codec": "libx265", "x265-params": f"{X265}:intra-refresh=1"}, "mp4 ts"),
    "av1": ({"codec": "libsvtav1", "preset": "12"}, "mp4 mkv ivf obu"),
    "vp8": ({"codec": "libvpx", "deadline": "realtime"}, "webm ivf avi"),
    "vp9": ({"codec": "libvpx-vp9", "deadline": "realtime"}, "webm mp4 ivf"),
    "mpeg1": ({"codec": "mpeg1video", "bf": "2"}, "mpg m1v avi"),
    "mpeg2": ({"codec": "mpeg2video", "bf": "2"}, "mpg vob ts m2ts m2v mkv mov avi mxf wtv"),
    "mpeg2-no-b": ({"codec": "mpeg2video"}, "mpg ts"),
    "mpeg4": ({"codec": "mpeg4", "bf": "2"}, "avi mp4 mkv ts 3gp asf"),
    "msmpeg4": ({"codec": "msmpeg4"}, "avi asf"),
    "wmv1": ({"codec": "wmv1"}, "wmv"),
    "wmv2": ({"codec": "wmv2"}, "wmv avi"),
    "h263p": ({"codec": "h263p"}, "avi"),
    "sorenson": ({"codec": "flv"}, "flv"),
    "realvideo": ({"codec": "rv20"}, "rm"),
    "snow": ({"codec": "snow"}, "avi"),
    "svq1": ({"codec": "svq1", "pixel_format": "yuv410p"}, "mov"),
    "mjpeg": ({"codec": "mjpeg", "pixel_format": "yuvj420p"}, "avi mov mjpeg"),
    "jpeg2000": ({"codec": "jpeg2000"}, "mov"),
    "prores": ({"codec": "prores", "pixel_format": "yuv422p10le"}, "mov"),
    "ffv1": ({"codec": "ffv1"}, "mkv avi"),
    "ffv1-gray16": ({"codec": "ffv1", "pixel_format": "gray16le"}, "mkv avi"),
    "huffyuv": ({"codec": "huffyuv", "pixel_format": "yuv422p"}, "avi"),
    "utvideo": ({"codec": "utvideo"}, "avi"),
    "raw": ({"codec": "rawvideo"}, "y4m avi nut"),
    "raw-palette": ({"codec": "rawvideo", "pixel_format": "pal8"}, "avi mov nut"),
    "msrle": ({"codec": "msrle", "pixel_format": "pal8"}, "avi"),
    "msvideo1": ({"codec": "msvideo1", "pixel_format": "rgb555le"}, "avi"),
    "qtrle": ({"codec": "qtrle", "pixel_format": "rgb24"}, "mov"),
    "qtrle-gray": ({"codec": "qtrle", "pixel_format": "gray"}, "mov"),
    "smc": ({"codec": "smc", "pixel_format": "pal8"}, "mov"),
    "rpza": ({"codec": "rpza", "pixel_format": "rgb555le"}, "mov"),
    "cinepak": ({"codec": "cinepak", "pixel_format": "gray", "max_strips": "1"}, "avi"),
    "zmbv": ({"codec": "zmbv", "pixel_format": "pal8"}, "avi"),
    "flashsv": ({"codec": "flashsv", "pixel_format": "bgr24"}, "flv"),
    "flashsv2": ({"codec": "flashsv2", "pixel_format": "bgr24"}, "flv"),
    "png-palette": ({"codec": "png", "pixel_format": "pal8"}, "mov avi"),
    "apng": ({"codec": "apng", "pixel_format": "rgb24"}, "apng"),
    "gif": ({"codec": "gif", "pixel_format": "pal8"}, "gif"),
}
NAMES = [
    f"{name}.{extension}"
    for name, (_, extensions) in ENCODINGS.items()
    for extension in extensions.split()
]


def draw_frames(pixel_format):
    """A textured patch crosses a static texture. A palette changes every 20 frames."""
    rng = np.random.default_rng(0)
    background = rng.integers(0, 256, (16, 32), np.uint8).repeat(4, 0).repeat(4, 1)
    palettes = rng.integers(0, 256, (4, 256, 4), np.uint8) | np.uint8([255, 0, 0, 0])
    for index in range(FRAME_COUNT):
        indices, palette = background.copy(), palettes[index // 20]
        indices[16:48, index : index + 32] = background[:32, :32] + index
        if pixel_format == "pal8":
            yield av.VideoFrame.from_ndarray((indices, palette), "pal8")
        else:
            yield av.VideoFrame.from_ndarray(palettes[0, :, 1:][indices], "rgb24")


@pytest.fixture(scope="module")
def encode_video(tmp_path_factory):
    """Returns a function from one of `NAMES` to its path and its sequentially decoded frames."""
    directory = tmp_path_factory.mktemp("encodings")

    @functools.lru_cache(1)
    def encode(name):
        options = {"g": "12"} | ENCODINGS[name.partition(".")[0]][0]
        frames = list(draw_frames(options.get("pixel_format")))
        # As root, the AV1 encoder leaves its caller at real-time priority.
        with ThreadPoolExecutor(1) as thread:
            path = thread.submit(encode_file, directory / name, frames, **options).result()
        return path, read_video(path)

    return encode


reads = st.lists(st.integers(0, FRAME_COUNT - 1), min_size=1, max_size=4).map(sorted)


def check_reads(path, expected, requests):
    assert len(expected) == FRAME_COUNT
    with Video(path).open() as reader:
        for indices in requests:
            times = np.array(indices) * reader.duration / (FRAME_COUNT - 1)
            np.testing.assert_array_equal(reader.read_frames(times, None), expected[indices])


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(requests=st.lists(reads, min_size=3, max_size=3, unique_by=tuple))
def test_timed_reads_equal_sequential_decode(encode_video, name, requests):
    check_reads(*encode_video(name), requests)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_single_frame_read_equals_sequential_decode(encode_video, name):
    order = np.random.default_rng(0).permutation(FRAME_COUNT)
    check_reads(*encode_video(name), [[index] for index in order])
