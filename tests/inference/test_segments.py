"""Embeddings of segments and of windows, and their file."""

import json
import signal
import sys

import numpy as np
import pytest

import temporal_jax
from data_pipelines import windows
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import UserError
from data_pipelines.videos import Video
from temporal_jax.inference.feature_extraction import FeatureExtractor
from tests.helpers import commands
from tests.inference.recordings import BOUNDS, DURATION, create_model, create_segments

# Embeds in many chunks, and sends itself SIGKILL after writing the rows of the third.
_KILLED_COMMAND = """
import os, signal, sys
from data_pipelines import file_io, windows
from temporal_jax.inference import segments
from tests.helpers.commands import main

windows._SECONDS_PER_TASK = segments._ROWS_PER_CHUNK = 1
write_text = file_io.write_text_atomically

def write_or_kill(path, text):
    if sys.argv[1] == "kill" and '"chunks": 3' in text:
        os.kill(os.getpid(), signal.SIGKILL)
    write_text(path, text)

file_io.write_text_atomically = write_or_kill
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def model():
    return create_model()


def encode_mean(model, clips):
    return np.mean(model.encode(clips), 0)


def test_segment_embeddings_equal_separate_reads(model, recording, monkeypatch):
    monkeypatch.setattr(windows, "_SECONDS_PER_TASK", 1)
    videos, reader = [*create_segments(recording), Video(recording)], ClipReader(model.config.clip)
    expected = [encode_mean(model, reader.read_uniform_clips(video, 10)) for video in videos]
    actual = model.embed([Video("missing.mp4", segment=(0, 1)), *videos], on_error="skip")
    assert np.isnan(actual[0]).all()
    np.testing.assert_allclose(actual[1:], expected, atol=1e-5)


@pytest.mark.slow
def test_segment_reduction_receives_every_crop_of_every_clip(model, recording):
    reader, videos = ClipReader(model.config.clip), create_segments(recording)
    variable_sets = model.variables, create_model(seed=1).variables
    actual = FeatureExtractor(model.config.encoder, reader, 10, 3).extract_videos(
        videos, *variable_sets, reduce=lambda features: features.reshape(2, -1)
    )
    clips = [reader.read_uniform_clips(video, 10, 3) for video in videos]
    expected = [[model.encode(c, variables).ravel() for c in clips] for variables in variable_sets]
    np.testing.assert_allclose(actual.values, expected, atol=1e-5)


def test_windows_of_a_segment_have_the_recording_time(model, recording):
    video, reader = Video(recording, segment=(10, 19)), ClipReader(model.config.clip)
    actual = model.embed_windows([video], 4, 3)
    np.testing.assert_allclose([actual.start, actual.end], [[10, 13, 16], [14, 17, 19]])
    for embedding, start, end in zip(*actual[1:], strict=True):
        centers = start - 10 + (end - start) * np.arange(0.5, 10) / 10
        expected = encode_mean(model, reader.read_clips_at(video, centers))
        np.testing.assert_allclose(embedding, expected, atol=1e-5)


def test_file_has_segment_bounds_and_labels(model, recording, tmp_path):
    videos = [*create_segments(recording), Video(recording, label="whole")]
    model.write_embeddings(videos, out=tmp_path / "e.npz")
    with np.load(tmp_path / "e.npz", allow_pickle=False) as arrays:
        bounds = np.stack([arrays["start"], arrays["end"]], 1)
        np.testing.assert_allclose(bounds, [*BOUNDS, (0, DURATION)])
        assert arrays["labels"].tolist() == [""] * len(BOUNDS) + ["whole"]
        np.testing.assert_array_equal(arrays["embeddings"], model.embed(videos))


def test_file_has_no_labels_for_unlabeled_segments(model, recording, tmp_path):
    model.write_embeddings(create_segments(recording), out=tmp_path / "e.npz")
    columns = {name for name, array in np.load(tmp_path / "e.npz").items() if array.ndim}
    assert columns == {"paths", "embeddings", "start", "end"}


def test_file_names_the_loaded_model(model, recording, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    temporal_jax.export(model, out="model.safetensors")
    temporal_jax.load("model.safetensors").write_embeddings(recording, out="e.npz", window=8, hop=4)
    scalars = {name: array.item() for name, array in np.load("e.npz").items() if not array.ndim}
    assert json.loads(scalars.pop("model_config"))["clip.size"] == model.config.clip.size
    assert scalars == {
        "model": str(tmp_path / "model.safetensors"),
        "model_digest": model.compute_weights_digest(),
        "root": str(tmp_path),
        "window": 8.0,
        "hop": 4.0,
    }


def test_absurd_row_count_is_refused(model, recording):
    with pytest.raises(UserError, match=r"window=0\.01 and hop=0\.01 give 120,000,000 rows"):
        model.embed_windows([Video(recording)] * 30_000, 0.01)


@pytest.mark.slow
def test_killed_command_resumes(model, recording, tmp_path):
    export, out = temporal_jax.export(model, out=tmp_path / "model"), tmp_path / "e.npz"
    arguments = "embed", export, recording, f"--out={out}", "--window=1", "--hop=0.1"
    command = sys.executable, "-c", _KILLED_COMMAND
    commands.wait_for_exit(commands.start_process([*command, "kill", *arguments]), -signal.SIGKILL)
    assert not out.exists()
    _, log = commands.wait_for_exit(commands.start_process([*command, "finish", *arguments]))
    assert "Resuming" in log
    expected = model.embed_windows(recording, 1, 0.1)
    with np.load(out) as arrays:
        np.testing.assert_array_equal(arrays["start"], expected.start)
        np.testing.assert_allclose(arrays["embeddings"], expected.embeddings, atol=1e-5)
    assert not list(tmp_path.glob(".*"))
