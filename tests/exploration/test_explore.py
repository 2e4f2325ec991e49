"""The files that `explore` writes. `test_browser.py` tests the page's behavior."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import temporal_jax
from data_pipelines import read_video, sources
from data_pipelines.decoding.arrays import ArrayLocation
from data_pipelines.errors import UserError, VideoDecodeError
from temporal_jax.cli.main import main
from temporal_jax.reports.explorer import projection, proxies
from tests.exploration import files
from tests.exploration.models import create_model


@pytest.fixture
def embeddings():
    files.write_recording("a.mp4", 4)
    return files.write_windows("e.npz", {"a.mp4": "001"})


def write_page(embeddings, **options):
    """Returns the page's data."""
    text = Path(temporal_jax.explore(embeddings, out="page", **options)).read_text()
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', text)[1])


def read_proxy_levels(data):
    return read_video(Path("page", data["recordings"][0]["url"])).mean((1, 2, 3))


def write_image_sequence(directory):
    Path(directory).mkdir()
    for index, frame in enumerate(files.create_ramp(4)):
        Image.fromarray(frame[:23, :31]).save(f"{directory}/{index:03}.png")


def test_proxy_keeps_timing(embeddings):
    data = write_page(embeddings)
    assert data["recordings"][0]["duration"] == 4000
    np.testing.assert_allclose(read_proxy_levels(data), np.arange(40), atol=3)


def test_image_sequence_plays_at_frame_rate():
    write_image_sequence("frames")
    data = write_page(files.write_windows("e.npz", {"frames": "001"}), frame_rate=5)
    assert data["recordings"][0]["duration"] == 8000
    np.testing.assert_allclose(read_proxy_levels(data), np.arange(40), atol=3)


@pytest.mark.slow
def test_image_sequence_plays_at_frame_rate_of_model():
    write_image_sequence("frames")
    model = temporal_jax.export(create_model(data__frame_rate=5), out="export")
    data = write_page(files.write_windows("e.npz", {"frames": "001"}, model=model))
    assert data["recordings"][0]["duration"] == 8000


@pytest.mark.slow
def test_store_plays_with_labels_of_original():
    files.write_recording("videos/a.mp4", 4)
    temporal_jax.prepare("videos", out="store", config="cep_small")
    (video,) = sources.collect_videos("store")
    with video.open() as reader:
        frames = reader.read_frames(
            np.arange(0, reader.duration + 1e-3, 1 / reader.frame_rate), None
        )
    Path("t.csv").write_text("path,start,end,label\nvideos/a.mp4,1,2,walk\n")
    data = write_page(files.write_windows("e.npz", {video.path: "001"}), labels="t.csv")
    np.testing.assert_allclose(read_proxy_levels(data), np.mean(frames, (1, 2, 3)), atol=3)
    assert data["labels"] == [[0, 1000, 2000, "walk"]]


def test_damaged_second_is_black(monkeypatch):
    reader = ArrayLocation(files.create_ramp(4) + 100, 10).open("a")
    stream_frames = reader.stream

    def stream_damaged_frames(times, short_side):
        for time, frame in zip(times, stream_frames(times, short_side), strict=True):
            if time == 2:
                raise VideoDecodeError("a", "it is damaged")
            yield frame

    monkeypatch.setattr(reader, "stream", stream_damaged_frames)
    levels = [frame.max() for frame in proxies._read_frames(reader, np.arange(40) / 10)]
    assert levels == [*range(100, 120), *[0] * 10, *range(130, 140)]


def test_second_call_reuses_proxy(embeddings):
    proxy = Path("page", write_page(embeddings)["recordings"][0]["url"])
    os.utime(proxy, (1, 1))
    write_page(embeddings)
    assert proxy.stat().st_mtime == 1


def test_changed_recording_replaces_only_its_proxy(embeddings):
    write_page(embeddings)
    Path("page/media/mine.mp4").write_text("mine")
    files.write_recording("a.mp4", 5)
    (recording,) = write_page(embeddings)["recordings"]
    assert recording["duration"] == 5000
    assert set(os.listdir("page/media")) == {"mine.mp4", Path(recording["url"]).name}


def test_proxy_outlives_its_recording(embeddings):
    expected = write_page(embeddings)
    Path("a.mp4").unlink()
    assert write_page(embeddings) == expected and len(read_proxy_levels(expected)) == 40


def test_unreadable_recordings_give_warnings(caplog):
    Path("damaged.mp4").write_text("text")
    data = write_page(files.write_windows("e.npz", {"damaged.mp4": "01", "missing.mp4": "01"}))
    assert [bool(recording["error"]) for recording in data["recordings"]] == [True, True]
    assert "missing.mp4': it does not exist" in caplog.text and not os.listdir("page/media")


def test_whole_videos_take_duration_from_files(embeddings):
    data = write_page(files.write_whole_videos("whole.npz", {"a.mp4": 0}))
    assert data["recordings"][0]["duration"] == 4000


def test_missing_whole_videos_raise():
    with pytest.raises(UserError, match="has no times, and none of its videos is readable"):
        write_page(files.write_whole_videos("e.npz", {"a.mp4": 0}))


def test_foreign_page_needs_overwrite(embeddings, capsys):
    Path("index.html").write_text("mine")
    assert main(["explore", embeddings, "--out=."]) == 1
    assert "(--overwrite)" in capsys.readouterr().err and Path("index.html").read_text() == "mine"
    assert main(["explore", embeddings, "--out=.", "--overwrite"]) == 0


def test_table_without_rows_gives_no_labels(embeddings, caplog):
    Path("t.csv").write_text("path,start,end,label,probability\n")
    assert write_page(embeddings, labels="t.csv")["labels"] == []
    assert "'t.csv' has no rows" in caplog.text


def test_labels_default_to_those_of_rows(embeddings):
    files.write_windows(embeddings, {"a.mp4": "001"}, 1, 1, labels=["x", "", "y"])
    assert write_page(embeddings)["labels"] == [[0, 0, 1000, "x"], [0, 2000, 3000, "y"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "a.mp4"}, "Set out to a directory"),
        ({"out": "page.html"}, "Set out to a directory"),
        ({"frame_rate": 0}, "frame_rate=0"),
        ({"labels": "a.mp4"}, "is not a table"),
        ({"labels": "other.csv"}, "None of the recordings"),
    ],
)
def test_invalid_argument_writes_nothing(embeddings, options, message):
    files.write_recording("b.mp4", 4)
    Path("other.csv").write_text("path,start,end,label\nb.mp4,0,1,walk\n")
    with pytest.raises(UserError, match=message):
        temporal_jax.explore(embeddings, **{"out": "page"} | options)
    assert not Path("page").exists()


def test_map_separates_groups_beyond_landmarks(monkeypatch):
    monkeypatch.setattr(projection, "_LANDMARK_COUNT", 40)
    groups = np.arange(300) % 3
    vectors = np.eye(60)[groups] + np.random.default_rng(0).normal(0, 0.03, (300, 60))
    points = projection.compute_map(vectors)
    centers = np.array([points[groups == group].mean(0) for group in range(3)])
    assert (np.linalg.norm(points[:, None] - centers, axis=2).argmin(1) == groups).all()


@pytest.mark.parametrize("shape", [(1, 4), (1, 60), (20, 1), (20, 4)])
def test_map_of_identical_rows_is_centered(shape):
    np.testing.assert_array_equal(projection.compute_map(np.zeros(shape)), [[0.5, 0.5]] * shape[0])


def test_reduced_vectors_keep_similarities(monkeypatch):
    monkeypatch.setattr(projection, "_MAX_VALUE_COUNT", 0)
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(200, 20)) @ rng.normal(size=(20, 100))
    reduced = projection.quantize_vectors(vectors)
    a, b = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (vectors, reduced))
    assert reduced.shape == (200, 32)
    np.testing.assert_allclose(a @ a.T, b @ b.T, atol=0.02)
