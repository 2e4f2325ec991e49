"""Which files in a directory tree are videos, and the order of frame sequences."""

import datetime
import hashlib
import os
import unicodedata

import cv2
import numpy as np
import pytest
import tifffile

from data_pipelines import read_video
from data_pipelines.decoding.sequences import group_sequences
from data_pipelines.errors import UserError
from data_pipelines.sources import directories
from tests.data_pipelines.files import draw_numbered_frame, read_frame_indices, write_numbered_video
from tests.data_pipelines.list_files import create_files


def format_times(pattern, seconds=0.04):
    """Returns 100 names whose times cross a new year."""
    start = datetime.datetime(2023, 12, 31, 23, 59, 58)
    times = (start + datetime.timedelta(seconds=seconds * index) for index in range(100))
    return [pattern.format(t=t, ms=t.microsecond // 1000, i=i) for i, t in enumerate(times)]


def format_counters(pattern, count=100):
    return [pattern.format(i=index) for index in range(count)]


ONE_SEQUENCE = [
    format_counters("{i}.png"),
    format_counters("flower_{i:03}.JPG"),
    format_counters("flow_{i:03}.png"),
    format_counters("img_{i:04}_v2.png"),
    format_counters("cam2_{i}_1920x1080.jpg"),
    format_counters("shot1.{i}.png"),
    [f"{round(i * 0.04, 2)}.png" for i in range(100)],
    [f"{i * 0.04}.png" for i in range(100)],
    [f"t{i * 0.25:g}s.png" for i in range(100)],
    [f"{i * 0.01:.2f}.png" for i in range(300)],
    [f"{1700000000.2 + i / 25:.6f}.png" for i in range(100)],
    [f"{round(1700000000.2 + i / 25, 2)}.png" for i in range(100)],
    [f"{1700000000 + i // 25}_{i % 25 * 40_000_000}.png" for i in range(100)],
    [f"{8 + i // 25}_{i % 25 * 40:03}.png" for i in range(100)],
    [f"frame_{i}_t_{i * 40}.png" for i in range(100)],
    [f"batch{i // 10}_frame{i}.png" for i in range(100)],
    [f"frame_{i}_label_{i * 7 % 3}.png" for i in range(100)],
    [f"{i}_{hashlib.md5(bytes(i)).hexdigest()[:8]}.png" for i in range(100)],
    [f"{i // 60:02}m{i % 60:02}s.png" for i in range(200)],
    [f"2024-01-05_{i // 25:02}-00-00_{i:04}.png" for i in range(100)],
    [f"2024-01-05_12-00-{i // 25:02}_{i % 25:02}.png" for i in range(100)],
    format_times("{t:%Y-%m-%d_%H-%M-%S.%f}.png"),
    format_times("{t:%Y%m%d_%H%M%S}_{ms:03}.jpg"),
    format_times("{t:%Y%m%d%H%M%S}_{ms:03}.jpg"),
    format_times("cam1_{t:%Y-%m-%dT%H:%M:%S}.{ms:03}Z.png"),
    format_times("IMG_{t:%Y%m%d_%H%M%S}.jpg", 7),
    format_times("{t:%Y.%m.%d %H.%M.%S}.jpg", 7),
    format_times("{t:%d-%m-%Y_%H%M%S}.jpg", 40_000),
    format_times("{t:%m-%d-%Y}.jpg", 86_400),
    format_times("{t:%y%m%d_%H%M%S}.jpg", 7),
    format_times("{t:%Y%m%d_%H%M}.jpg", 3600),
    format_times("{t:%Y-%m-%d_%H}.jpg", 3600),
    format_times("{t:%Y-%m-%d_%Hh%Mm%Ss}.jpg", 7),
    format_times("{t.year}-{t.month}-{t.day}_{t.hour}-{t.minute}-{t.second}.jpg", 7),
    format_times("{t:%H-%M-%S}.jpg", 7)[1:],
    format_times("{t:%Y%m%d}_frame{i}.jpg"),
]
SEVERAL_SEQUENCES = [
    [format_counters("first_{i:03}.png", 60), format_counters("second_{i:03}.png", 40)],
    [format_counters(f"cam{n}_{{i:04}}.png") for n in (1, 2)],
    [format_counters(f"cam{n}.{{i:02}}.png") for n in (1, 2)],
    [format_counters(f"{{i}}_cam{n}.png") for n in range(8)],
    [format_counters(f"{{i}}_{n}.png") for n in (0, 1)],
    [format_counters(f"{{i}}_{side}.png") for side in ("left", "right")],
    [format_counters(f"{{i}}.{extension}") for extension in ("jpg", "png")],
    [format_counters(f"{n}_{{i:03}}.png", 999) for n in (1, 2)],
    [format_counters(f"clip{n:02}_{{i}}.png", 3) for n in range(20)],
    [format_counters(f"v_Run_g{g:02}_c{c:02}_{{i:02}}.jpg", 30) for g in (1, 2) for c in (1, 2)],
    [format_counters(f"t{{i:03}}_z{z:02}_c{c}.png", 6) for z in range(9) for c in (1, 2)],
    [format_counters(f"20240105_{hour}0000_{{i:04}}.png") for hour in (10, 11)],
    [format_counters(f"2024-01-0{day}_{{i:04}}.png") for day in (1, 2)],
    [format_times(f"cam{n}_{{t:%Y-%m-%d_%H-%M-%S.%f}}.png") for n in (1, 2)],
    [[f"{1700000000000 + 40 * i + n}_cam{n}.png" for i in range(50)] for n in (1, 2)],
    [[f"cam{n}_{i}_{1700000000000 + 40 * i + n}.png" for i in range(50)] for n in (1, 2)],
    [[f"{n}_{i}_{40 * i}.png" for i in range(50)] for n in (1, 2)],
    [[f"obj{n}__{angle}.png" for angle in range(0, 360, 5)] for n in range(1, 101)],
]


def write_sequence(directory, names):
    directory.mkdir(parents=True, exist_ok=True)
    for index, name in enumerate(names):
        cv2.imwrite(str(directory / name), draw_numbered_frame(index))


def read_all_indices(video):
    with video.open() as reader:
        return read_frame_indices(
            reader.read_frames(np.arange(reader.frame_count) / reader.frame_rate, 24)
        )


def list_skipped(dataset, root):
    return [os.path.relpath(path, root) for path in dataset.skipped_files]


@pytest.mark.parametrize("names", ONE_SEQUENCE, ids=lambda names: names[1])
def test_names_form_one_sequence_in_natural_order(names):
    assert list(group_sequences(names[::-1]).values()) == [names]


@pytest.mark.parametrize("expected", SEVERAL_SEQUENCES, ids=lambda groups: groups[1][1])
def test_names_form_several_sequences(expected):
    names = [name for sequence in expected for name in sequence]
    assert sorted(group_sequences(names).values()) == sorted(expected)


def test_copy_of_image_does_not_replace_it():
    assert group_sequences(["1 (1).png", "1.png", "2.png"]) == {"*.png": ["1.png", "2.png"]}


@pytest.mark.parametrize("start", [0, 1700000000.2])
def test_frames_named_by_time_play_in_order(tmp_path, start):
    write_sequence(tmp_path / "a", [f"{round(start + index / 25, 2)}.png" for index in range(40)])
    (video,) = directories.scan_directory(tmp_path, 25).train
    assert read_all_indices(video) == list(range(40))


def test_directory_with_one_sequence_is_video(tmp_path):
    create_files(tmp_path, "cat/a/1.png", "cat/a/2.png", "cat/a/cover.png", "b/1.jpg", "b/2.jpg")
    assert [video[:4] for video in directories.scan_directory(tmp_path, 25).train] == [
        (str(tmp_path / "b"), "b", None, 2),
        (str(tmp_path / "cat/a"), "cat/a", "cat", 2),
    ]


def test_two_sequences_in_directory_are_two_videos(tmp_path):
    write_sequence(tmp_path / "recording", format_counters("first_{i:03}.png", 60))
    write_sequence(tmp_path / "recording", format_counters("second_{i:03}.png", 40))
    assert [
        (v.name, v.size, read_all_indices(v))
        for v in directories.scan_directory(tmp_path, 25).train
    ] == [
        ("recording/first_*.png", 60, list(range(60))),
        ("recording/second_*.png", 40, list(range(40))),
    ]


@pytest.fixture
def mixed_tree(tmp_path):
    create_files(tmp_path, "a.mp4", "one/2.png", "one/10.png")
    create_files(tmp_path, *(f"two/cam{camera}_{index}.png" for camera in "12" for index in "12"))
    tifffile.imwrite(tmp_path / "one/3.tif", np.zeros((5, 8, 8), np.uint8))
    return tmp_path


def test_resolve_video_accepts_listed_paths(mixed_tree):
    videos = directories.scan_directory(mixed_tree, 10).train
    assert len(videos) == 5
    for video in videos:
        resolved = directories.resolve_video(video.path, 10)
        assert resolved == video._replace(name="", label=None)
        assert type(resolved.location) is type(video.location)


@pytest.mark.parametrize("name", ["two", "two/cam3_*.png", "absent/*.png", "absent.tif"])
def test_resolve_video_rejects_ambiguous_or_missing_path(mixed_tree, name):
    assert directories.resolve_video(str(mixed_tree / name), 10) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("one", ["one/2.png", "one/10.png"]),
        ("one/3.tif", ["one/3.tif"]),
        ("two/cam2_*.png", ["two/cam2_1.png", "two/cam2_2.png"]),
    ],
)
def test_files_are_listed_in_playback_order(mixed_tree, name, expected):
    video = directories.resolve_video(str(mixed_tree / name), 10)
    assert video.location.list_files(video.path) == [str(mixed_tree / file) for file in expected]


def test_added_image_invalidates_cache(mixed_tree):
    directories.resolve_video(str(mixed_tree / "one"), 10)
    assert (
        directories.resolve_video(str(create_files(mixed_tree, "one/11.png") / "one"), 10).size == 3
    )


def test_root_frames_form_video(tmp_path):
    create_files(tmp_path, "1.png", "2.png", "notes/a.txt")
    assert [video.path for video in directories.scan_directory(tmp_path, 25).train] == [
        str(tmp_path)
    ]


def test_skipped_files_are_reported(tmp_path):
    skipped = ["1.png", "2.png", "a/1.jpg", "a/2.jpg", "a/clip/1.jpg", "a/clip/2.jpg", "a/x.txt"]
    skipped += ["b/cover.png", "b/flow_x_1.png", "b/flow_x_2.png", "c/only1.png"]
    create_files(tmp_path, *skipped, "a/clip.mp4", "b/1.png", "b/2.png", ".DS_Store", ".git/x")
    assert list_skipped(directories.scan_directory(tmp_path, 25), tmp_path) == skipped


def test_files_outside_split_directories_are_reported(tmp_path):
    skipped = ["a.mp4", "extra/b.mp4", "test/notes.txt", "train/notes.txt"]
    create_files(tmp_path, *skipped, "train/a.mp4", "test/b.mp4")
    assert list_skipped(directories.list_directory(tmp_path, 25), tmp_path) == skipped


def test_split_directory_without_videos_is_missing(tmp_path):
    create_files(tmp_path, "train/a.mp4", "val/b.mp4", "test/c.xyz")
    assert directories.list_directory(tmp_path, 25).missing == {"test": []}


def test_scan_directory_ignores_splits(tmp_path):
    dataset = directories.scan_directory(create_files(tmp_path, "train/a.mp4", "test/b.mp4"), 25)
    assert [video.name for video in dataset.train] == ["test/b.mp4", "train/a.mp4"]


def test_error_for_no_videos_names_skipped_file(tmp_path):
    with pytest.raises(UserError, match=r"no videos.*a\.xyz"):
        directories.list_directory(create_files(tmp_path, "a.xyz"), 25)


@pytest.mark.parametrize(
    ("name", "muxer", "codec"),
    [
        ("matlab.mj2", "mov", "jpeg2000"),
        ("camera.264", "h264", "libx264"),
        ("camcorder.MOD", "vob", "mpeg2video"),
        ("disc.vob", "vob", "mpeg2video"),
        ("tape.m2t", "mpegts", "mpeg2video"),
        ("stream.m2v", "mpeg2video", "mpeg2video"),
        ("flash.f4v", "f4v", "libx264"),
        ("movie.divx", "avi", "mpeg4"),
    ],
)
def test_less_common_extensions_are_read(tmp_path, name, muxer, codec):
    write_numbered_video(tmp_path / name, 12, muxer=muxer, codec=codec)
    (video,) = directories.scan_directory(tmp_path, 25).train
    assert read_frame_indices(read_video(video.path)) == list(range(12))


def test_only_labels_are_normalized(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "plié") for form in ("NFC", "NFD"))
    create_files(tmp_path, f"train/{composed}/a.mp4", f"test/{decomposed}/b.mp4")
    dataset = directories.list_directory(tmp_path, 25)
    assert [(video.name, video.label) for video in (*dataset.train, *dataset.test)] == [
        (f"{composed}/a.mp4", composed),
        (f"{decomposed}/b.mp4", composed),
    ]
