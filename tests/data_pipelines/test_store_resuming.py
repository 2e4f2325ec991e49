"""A second `prepare` retries what failed, and never keeps what has changed."""

import signal

import cv2
import numpy as np
import pytest
from etils import epath

import temporal_jax
from data_pipelines import lock, sources
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import ArgumentError, FileAccessError, UserError
from data_pipelines.identity import cache
from data_pipelines.sampling import ClipConfig
from data_pipelines.store import layout
from tests.data_pipelines.copies import reencode_video, render_fixed_camera, write_frames
from tests.data_pipelines.files import draw_numbered_frame, read_frame_indices, write_numbered_video
from tests.data_pipelines.processes import is_running, list_children, start_python, wait_until


def prepare_store(data, store, overrides=None, **options):
    overrides = {"clip.frames": 4, "clip.size": 48, "clip.fps": 5} | (overrides or {})
    return temporal_jax.prepare(data, out=store, overrides=overrides, **options)


def write_images(directory, indices):
    directory.mkdir(parents=True, exist_ok=True)
    for position, index in enumerate(indices):
        cv2.imwrite(str(directory / f"{position}.png"), draw_numbered_frame(index))


def read_first_frames(store):
    frames = []
    for video in sources.open_dataset(store).train:
        with video.open() as reader:
            frames += read_frame_indices(reader.read_frames(np.zeros(1), None))
    return frames


@pytest.mark.parametrize(
    "break_file", [lambda f: f.write_text("x"), lambda f: f.symlink_to("gone")]
)
def test_unreadable_video_is_retried(tmp_path, break_file):
    (data := tmp_path / "data").mkdir()
    for name, first in (("a", 0), ("c", 200)):
        write_numbered_video(data / f"{name}.mp4", first=first)
    break_file(data / "b.mp4")
    assert list(prepare_store(data, tmp_path / "store")["unreadable"]) == ["b.mp4"]
    (data / "b.mp4").unlink()
    write_numbered_video(data / "b.mp4", first=100)
    for _ in range(2):
        assert prepare_store(data, tmp_path / "store")["unreadable"] == {}
        assert read_first_frames(tmp_path / "store") == [0, 100, 200]


@pytest.mark.parametrize("indices", [range(50, 62), [0, 99, *range(2, 12)]])
def test_replaced_images_are_rejected(tmp_path, indices):
    write_images(tmp_path / "data/clip", range(12))
    prepare_store(tmp_path / "data", tmp_path / "store")
    write_images(tmp_path / "data/clip", indices)
    with pytest.raises(UserError, match=r"other content in '.*clip'"):
        prepare_store(tmp_path / "data", tmp_path / "store")


def test_another_frame_rate_is_rejected(tmp_path):
    write_images(tmp_path / "data/clip", range(12))
    prepare_store(tmp_path / "data", tmp_path / "store")
    with pytest.raises(UserError, match=r"data\.frame_rate=25\.0, not 10\.0"):
        prepare_store(tmp_path / "data", tmp_path / "store", {"data.frame_rate": 10})


def test_store_records_missing_videos(tmp_path):
    write_numbered_video(tmp_path / "a.mp4")
    (tmp_path / "list.csv").write_text("path,split\na.mp4,train\nb.mp4,test")
    prepare_store(tmp_path / "list.csv", tmp_path / "store")
    assert sources.open_dataset(tmp_path / "store").missing == {"test": ["b.mp4"]}


def test_stored_fingerprints_reveal_leaks_without_decoding(tmp_path, monkeypatch):
    for seed in range(2):
        write_frames(tmp_path / f"data/train/{seed}.mp4", render_fixed_camera(seed))
    reencode_video(tmp_path / "data/train/1.mp4", tmp_path / "data/test/copy.mp4", slice(9, None))
    prepare_store(tmp_path / "data", tmp_path / "store")
    monkeypatch.delattr(cache, "identify_video")
    assert [video.name for video in sources.open_dataset(tmp_path / "store").train] == ["0.mp4"]


def test_inference_samples_short_stored_video_at_clip_fps(tmp_path):
    (tmp_path / "data").mkdir()
    write_numbered_video(tmp_path / "data/short.mp4", 41)
    prepare_store(tmp_path / "data", tmp_path / "store")
    (video,) = sources.open_dataset(tmp_path / "store").train
    clips = ClipReader(ClipConfig(4, 48, 5)).read_uniform_clips(video, 10)
    assert (np.diff(read_frame_indices(clips)) == 5).all()


@pytest.fixture
def data(tmp_path):
    for split, first in (("train", 0), ("test", 100)):
        (tmp_path / "data" / split).mkdir(parents=True)
        write_numbered_video(tmp_path / "data" / split / "a.mp4", 2, first=first)
    return tmp_path / "data"


@pytest.mark.parametrize("lock_name", [".job-0.lock", ".train-00000.lock"])
def test_locked_store_rejects_second_job(data, tmp_path, lock_name):
    with (
        lock.acquire_lock(store := epath.Path(tmp_path / "store"), lock_name),
        pytest.raises(ArgumentError, match="Another job is writing") as error,
    ):
        prepare_store(data, store)
    assert error.value.parameter == "out"


def test_jobs_with_different_indices_run_together(data, tmp_path):
    with lock.acquire_lock(store := epath.Path(tmp_path / "store"), ".job-0.lock"):
        assert prepare_store(data, store, job=1, jobs=2) == {"shards_left": 1}


def test_directory_with_other_files_is_rejected(data):
    with pytest.raises(ArgumentError, match="not a temporal-jax store, but contains"):
        prepare_store(data / "train", data / "test")


def test_read_error_names_listing(data, tmp_path):
    prepare_store(data, store := epath.Path(tmp_path / "store"))
    (listing := layout.Shard("train", 0, 1).get_listing_path(store)).unlink()
    listing.mkdir()
    with pytest.raises(FileAccessError, match=r"Cannot read '.*train-00000\.json'"):
        sources.open_dataset(store)


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_prepare_leaves_no_worker_or_lock(data, tmp_path, signal_number):
    code = """
import sys, time, temporal_jax
from data_pipelines.store import writing
writing._serialize_track = lambda *_: print("encoded") or time.sleep(999)
temporal_jax.prepare(sys.argv[1], out=sys.argv[2])
"""
    with start_python(code, data, tmp_path / "store") as process:
        assert process.stdout.readline() == "encoded\n"
        with pytest.raises(ArgumentError, match="Another job"):
            temporal_jax.prepare(data, out=tmp_path / "store")
        children = list_children(process.pid)
        process.send_signal(signal_number)
        assert children and wait_until(lambda: not any(map(is_running, children)))
    assert temporal_jax.prepare(data, out=tmp_path / "store")["videos"] == 2
