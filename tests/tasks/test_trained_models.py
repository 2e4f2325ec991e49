"""Embedding, predicting and exporting with the models that the tasks train."""

import csv
import dataclasses
import errno
import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

import temporal_jax
from data_pipelines import read_video, synthetic
from data_pipelines.errors import UserError
from temporal_jax.cli.main import main
from temporal_jax.config.parsing import override_config
from tests.helpers.faults import limit_file_size


@pytest.fixture(scope="module")
def model(pretrained_run):
    return temporal_jax.load(pretrained_run)


@pytest.fixture(scope="module")
def export_file(brightness_run, tmp_path_factory):
    return str(temporal_jax.export(brightness_run, out=tmp_path_factory.mktemp("export")))


def test_embeddings_are_distinct_float32_rows(model, videos):
    embeddings = model.embed(videos / "test")
    assert (np.unique(embeddings, axis=0).shape, embeddings.dtype) == ((6, 6), np.float32)


def test_embedding_is_independent_of_batch(model, videos):
    paths = temporal_jax.list_videos(videos / "test")
    np.testing.assert_array_equal(model.embed([paths[4], paths[1]]), model.embed(paths)[[4, 1]])


def test_empty_list_has_no_embeddings(model):
    assert model.embed([]).shape == (0, 6)


def test_single_frame_video_embeds(model, tmp_path):
    synthetic.write_video(tmp_path / "still.mp4", np.full((1, 16, 16, 3), 200, np.uint8), 25)
    assert np.isfinite(model.embed(tmp_path / "still.mp4")).all()


def test_embed_names_unreadable_video(model, videos, tmp_path):
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(UserError, match=r"empty\.mp4"):
        model.embed([videos / "test/spin", tmp_path / "empty.mp4"])


def test_arrays_embed_like_files(model, brightness_videos):
    paths = temporal_jax.list_videos(brightness_videos / "train/light")
    arrays, expected = list(map(read_video, paths)), model.embed(paths)
    np.testing.assert_allclose(model.embed(arrays, fps=12), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed(arrays[0], fps=12), expected[:1], atol=1e-5)


def test_float_array_is_rejected(model):
    with pytest.raises(UserError, match="uint8 RGB"):
        model.embed(np.zeros((4, 16, 16, 3)))


def test_input_length_causes_no_recompilation(model, brightness_videos):
    paths, events = temporal_jax.list_videos(brightness_videos / "train/light"), []
    model.embed(paths[0])
    model.embed_windows(paths[0], 1.5)  # Windows have their own batch size.

    def record_event(event, duration, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        model.embed(paths)
        model.embed(np.stack([read_video(paths[0])] * 3))
        assert len(model.embed_windows(paths[3], 0.7).embeddings) == 3
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
    assert [event for event in events if "compile" in event] == []


def test_window_reads_only_its_interval(model, pretrained_run, tmp_path):
    levels = np.repeat([30, 200, 30, 200, 120], [24, 24, 24, 24, 12]).astype(np.uint8)
    frames = np.broadcast_to(levels[:, None, None, None], (108, 16, 16, 3)).copy()
    video, out = tmp_path / "steps.mp4", tmp_path / "embeddings.npz"
    synthetic.write_video(video, frames, 12)
    assert main(["embed", str(pretrained_run), str(video), f"--out={out}", "--window=2"]) == 0
    expected = model.embed(list(read_video(video)[6::24, None]))
    assert np.abs(expected[0] - expected[1]).max() > 0.5
    with np.load(out, allow_pickle=False) as arrays:
        np.testing.assert_allclose(arrays["embeddings"], expected, atol=0.02)
        np.testing.assert_allclose(arrays["start"], [0, 2, 4, 6, 8], 1e-3)
        np.testing.assert_allclose(arrays["end"], [2, 4, 6, 8, 9], 1e-3)
        assert arrays["paths"].tolist() == [str(video)] * 5


@pytest.mark.parametrize(
    ("overrides", "is_visible"), [({}, True), ({"clip.crop": "center"}, False)]
)
def test_edge_of_wide_frame_is_visible_by_default(model, overrides, is_visible):
    model = dataclasses.replace(model, config=override_config(model.config, overrides))
    frames = np.zeros((2, 12, 90, 160, 3), np.uint8)
    frames[1, ::3, :, :30] = 255
    empty, occupied = model.embed(frames)
    assert (np.abs(empty - occupied).max() > 1e-3) == is_visible


def test_encoder_without_classifier_cannot_predict(model, videos):
    with pytest.raises(UserError, match="no classifier"):
        model.predict(videos)


def test_export_predicts_like_run(export_file, brightness_run, brightness_videos, capsys):
    assert main(["predict", export_file, str(brightness_videos / "test"), "--json", "--top=2"]) == 0
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len(rows) == 12
    assert all(Path(row["path"]).parent.name == row["class"] for row in rows[::2])
    probabilities = temporal_jax.load(brightness_run).predict(brightness_videos / "test")
    np.testing.assert_allclose(probabilities.sum(1), 1, 1e-5)
    assert [row["probability"] for row in rows[::2]] == probabilities.max(1).tolist()


def test_predict_skips_unreadable_video(export_file, brightness_videos, tmp_path, capsys):
    (tmp_path / "empty.mp4").touch()
    paths = tmp_path / "empty.mp4", brightness_videos / "test/=dark"
    assert main(["predict", export_file, *map(str, paths)]) == 1
    header, *rows = csv.reader(capsys.readouterr().out.splitlines())
    assert header == ["path", "class", "probability"]
    assert [row[1] for row in rows] == ["'=dark"] * 2


@pytest.mark.parametrize("suffix", ["safetensors", "onnx"])
def test_failed_export_names_operation_and_path(model, suffix, tmp_path):
    message = f"Cannot write '.*model.{suffix}': {os.strerror(errno.EFBIG)}"
    with limit_file_size(100), pytest.raises(UserError, match=message):
        temporal_jax.export(model, out=tmp_path / f"model.{suffix}")
    assert not list(tmp_path.iterdir())
