"""High-bit-depth images and video, and TIFF stacks."""

import av
import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from data_pipelines import read_video
from data_pipelines.decoding import intensity
from data_pipelines.decoding.images import EncodedImagesReader
from data_pipelines.errors import VideoDecodeError
from data_pipelines.sources import directories
from tests.data_pipelines.files import draw_numbered_frame, encode_file, read_frame_indices

# Ten frames in which a block brightens from 0 to 255, over a background of 51.
LEVELS = np.full((10, 24, 32), 51, np.uint8)
LEVELS[:, 4:16, 8:20] = np.array([0, 15, 30, 60, 90, 120, 150, 180, 210, 255])[:, None, None]
EXPECTED = LEVELS[..., None].repeat(3, -1)
THERMAL = 7700 + LEVELS.astype(np.uint16)
SAMPLES = {
    "12-bit": LEVELS.astype(np.uint16) * 16,
    "16-bit": THERMAL,
    "signed": LEVELS.astype(np.int16) * 4 - 600,
    "32-bit": LEVELS.astype(np.uint32) * 1000 + 3_000_000_000,
    "float16": LEVELS.astype(np.float16) / 4,
    "float32": LEVELS.astype(np.float32) * 1e-6 - 1e-4,
    "float64": LEVELS * 0.01 + 293,
}
COLOR = np.array([draw_numbered_frame(index) // np.uint8([1, 2, 3]) for index in range(6)])


def write_frames(directory, frames, extension="png"):
    directory.mkdir(exist_ok=True)
    save = tifffile.imwrite if extension == "tif" else cv2.imwrite
    for index, frame in enumerate(frames):
        save(str(directory / f"{index}.{extension}"), frame)
    return directory


def write_ffv1(path, frames, pixel_format):
    frames = [av.VideoFrame.from_ndarray(frame, pixel_format) for frame in frames]
    return encode_file(path, frames, codec="ffv1", pixel_format=pixel_format)


def read_frames(path, indices=range(10)):
    with directories.resolve_video(str(path), 25).open() as reader:
        return np.array(reader.read_frames(np.array(indices) / 25, None))


@pytest.fixture(params=["sequence", "stack", "video"])
def write_samples(request, tmp_path):
    """Returns a function that writes 16-bit frames in each form, always to the same path."""

    def write_stack(frames):
        tifffile.imwrite(tmp_path / "a.tif", frames)
        return tmp_path / "a.tif"

    return {
        "sequence": lambda frames: write_frames(tmp_path / "frames", frames),
        "stack": write_stack,
        "video": lambda frames: write_ffv1(tmp_path / "a.mkv", frames, "gray16le"),
    }[request.param]


@pytest.mark.parametrize(
    ("kind", "extension"),
    [("12-bit", "png"), ("16-bit", "png"), ("16-bit", "pgm"), *((kind, "tif") for kind in SAMPLES)],
)
def test_sequence_keeps_its_contrast(tmp_path, kind, extension):
    np.testing.assert_array_equal(
        read_frames(write_frames(tmp_path, SAMPLES[kind], extension)), EXPECTED
    )


@pytest.mark.parametrize("pixel_format", ["gray10le", "gray12le", "gray16le", "gbrp16le"])
def test_high_depth_video_keeps_its_contrast(tmp_path, pixel_format):
    samples = 300 + (EXPECTED if "gbrp" in pixel_format else LEVELS).astype(np.uint16)
    path = write_ffv1(tmp_path / "a.mkv", samples, pixel_format)
    np.testing.assert_array_equal(read_video(path), EXPECTED)


def test_encoded_images_in_memory_keep_their_contrast():
    data = [cv2.imencode(".png", frame)[1].tobytes() for frame in THERMAL]
    frames = EncodedImagesReader("record", 10, 25, data.__getitem__).read_frames(
        np.array([0.2]), None
    )
    np.testing.assert_array_equal(frames, EXPECTED[[5]])


def test_range_is_independent_of_read(write_samples):
    np.testing.assert_array_equal(read_frames(write_samples(THERMAL), [4, 5]), EXPECTED[4:6])


def test_range_is_measured_once(write_samples, monkeypatch):
    read_frames(path := write_samples(THERMAL), [0])
    monkeypatch.delattr(intensity, "measure_range")
    np.testing.assert_array_equal(read_frames(path), EXPECTED)


def test_range_is_measured_again_after_change(write_samples):
    read_frames(write_samples(THERMAL), [0])
    np.testing.assert_array_equal(read_frames(write_samples(THERMAL + 1000)), EXPECTED)


def test_outlier_pixels_keep_contrast(write_samples):
    samples = THERMAL.copy()
    samples[:, 20, 2], samples[:, 20, 28] = 65535, 0
    block = read_frames(write_samples(samples))[:, 10, 10, 0]
    assert block[-1] - block[0] == 85


def test_single_pixel_object_is_visible(tmp_path):
    samples = np.full((10, 24, 32), 7700, np.uint16)
    samples[:, 5, 5] = 7900
    np.testing.assert_array_equal(
        read_frames(write_frames(tmp_path, samples))[..., 0], (samples > 7700) * 255
    )


def test_constant_data_is_black(write_samples):
    assert not read_frames(write_samples(np.full_like(THERMAL, 7700))).any()


def test_non_finite_samples_do_not_affect_range(tmp_path):
    samples, expected = SAMPLES["float32"].copy(), EXPECTED.copy()
    samples[3, 0, :3], expected[3, 0, :3] = [np.nan, np.inf, -np.inf], [[0], [255], [0]]
    np.testing.assert_array_equal(read_frames(write_frames(tmp_path, samples, "tif")), expected)


def test_8_bit_images_are_not_stretched(tmp_path):
    np.testing.assert_array_equal(read_frames(write_frames(tmp_path, LEVELS // 4)), EXPECTED // 4)


def test_damaged_image_does_not_prevent_reading_others(tmp_path):
    (write_frames(tmp_path, THERMAL) / "3.png").write_text("damaged")
    np.testing.assert_array_equal(read_frames(tmp_path, [5]), EXPECTED[[5]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None},
        {"bigtiff": True},
        {"byteorder": ">"},
        {"compression": "lzw", "predictor": True},
        {"compression": "zlib", "tile": (16, 16)},
        {"bitspersample": 14},
        {"imagej": True},
        {"imagej": True, "truncate": True, "byteorder": ">", "metadata": {"axes": "TYX"}},
        {"ome": True, "metadata": {"axes": "TYX"}},
    ],
    ids=str,
)
def test_read_video_returns_every_page_of_stack(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", THERMAL, **options)
    np.testing.assert_array_equal(read_video(tmp_path / "a.tif"), EXPECTED)


def test_stack_thumbnail_is_skipped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for frame in THERMAL:
            writer.write(frame)
        writer.write(LEVELS[0, ::4, ::4], subfiletype=1)
    np.testing.assert_array_equal(read_video(tmp_path / "a.tif"), EXPECTED)


@pytest.mark.parametrize("planar", [False, True])
def test_rgb_stack_keeps_its_colors(tmp_path, planar):
    samples, config = (np.moveaxis(COLOR, -1, 1), "separate") if planar else (COLOR, "contig")
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb", planarconfig=config)
    np.testing.assert_array_equal(read_video(tmp_path / "a.tif"), COLOR)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "YCbCr"])
def test_stack_in_another_color_model_becomes_rgb(tmp_path, mode):
    first, *rest = images = [Image.fromarray(frame).convert(mode) for frame in COLOR]
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    expected = [np.array(image.convert("RGB")) for image in images]
    np.testing.assert_allclose(read_video(tmp_path / "a.tif"), expected, atol=2)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_tag_is_applied(tmp_path, orientation):
    tifffile.imwrite(tmp_path / "a.tif", COLOR[5], extratags=[(274, "H", 1, orientation, False)])
    expected = cv2.imdecode(np.fromfile(tmp_path / "a.tif", np.uint8), cv2.IMREAD_COLOR_RGB)
    np.testing.assert_array_equal(read_video(tmp_path / "a.tif")[0], expected)


@pytest.mark.parametrize("flavor", ["imagej", "ome"])
def test_hyperstack_is_projected_to_rgb(tmp_path, flavor):
    samples = np.stack([np.moveaxis(COLOR // divisor, -1, 1) for divisor in (2, 1)], 1)
    options = {flavor: True, "photometric": "minisblack", "metadata": {"axes": "TZCYX"}}
    tifffile.imwrite(tmp_path / "a.tif", samples, **options)
    np.testing.assert_array_equal(read_video(tmp_path / "a.tif"), COLOR)


def test_hyperstack_with_four_channels_is_rejected(tmp_path):
    samples = np.zeros((5, 4, 8, 8), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", samples, imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(VideoDecodeError, match="4 channels"):
        read_video(tmp_path / "a.tif")


def test_file_that_is_not_tiff_is_unreadable(tmp_path):
    (tmp_path / "a.tif").write_text("not a TIFF file")
    with pytest.raises(VideoDecodeError, match=r"a\.tif.*not a TIFF"):
        read_video(tmp_path / "a.tif")


def test_damaged_tiff_in_sequence_is_named(tmp_path):
    file = write_frames(tmp_path, THERMAL, "tif") / "3.tif"
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(VideoDecodeError, match="frame 4 is not a readable image"):
        read_frames(tmp_path)


def test_each_stack_in_directory_is_video(tmp_path):
    (tmp_path / "mouse").mkdir()
    for trial in (1, 2, 3):
        frames = [draw_numbered_frame(index + trial)[..., 0] for index in range(50)]
        tifffile.imwrite(tmp_path / f"mouse/trial{trial}.tif", np.array(frames))
    videos = directories.scan_directory(tmp_path, 25).train
    assert [(v.name, v.label) for v in videos] == [(f"mouse/trial{n}.tif", "mouse") for n in "123"]
    with videos[2].open() as reader:
        assert reader.duration == pytest.approx(1.96)
        assert read_frame_indices(reader.read_frames(np.array([0, 1.96]), 24)) == [3, 52]
