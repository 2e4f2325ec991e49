"""The files that each release stored still open, and give the same results."""

import csv

import numpy as np
import pytest

import temporal_jax
from data_pipelines import sources
from data_pipelines.errors import UserError
from temporal_jax.sweeps.directory import SweepDirectory
from tests.data_pipelines.files import read_frame_indices
from tests.formats.samples import DIRECTORY, RESUMABLE_SAMPLES, VIDEOS, copy_sample
from tests.helpers.commands import restore_final_state


def find_samples(pattern):
    """Returns a test parameter for each match."""
    paths = sorted(DIRECTORY.glob(pattern))
    assert paths
    return [pytest.param(path.parent, id=str(path.parent.relative_to(DIRECTORY))) for path in paths]


@pytest.fixture
def format_2_sample(tmp_path):
    return copy_sample(2, tmp_path / "sample")


@pytest.mark.parametrize("run", find_samples("**/features.npy"))
def test_run_gives_stored_features(run):
    model = temporal_jax.load(run)
    shape = model.config.clip.shape
    clips = np.sin(np.arange(np.prod(shape)) ** 1.5).reshape(1, 1, *shape) ** 2
    actual = model.encode(clips[0])[None]
    np.testing.assert_allclose(actual, np.load(run / "features.npy"), 1e-3, 1e-5)


@pytest.mark.parametrize("run", find_samples("**/run.json"))
def test_whole_state_restores(run):
    assert restore_final_state(run).step == 2


@pytest.mark.parametrize("path", find_samples("**/sweep.json"))
def test_sweep_gives_stored_rows(path):
    directory = SweepDirectory(path)
    stored = csv.DictReader(directory.results_file.read_text().splitlines())
    actual = [row.to_dict()["accuracy"] for row in directory.list_rows(directory.read_plan())]
    assert actual == pytest.approx([float(row["accuracy"]) for row in stored], 1e-5)


def test_store_gives_stored_frames():
    (video,) = sources.open_dataset(DIRECTORY / "1/store").train
    with video.open() as reader:
        frames = reader.read_frames(np.array([0, 1, 13]), None)
    assert read_frame_indices(frames) == [0, 25, 325 % 256]
    assert (video.name, video.label) == ("cat/a.mp4", "cat")


def test_first_export_format_gives_stored_probabilities():
    model = temporal_jax.load(export := DIRECTORY / "2/export")
    frames = (np.arange(6 * 16 * 16 * 3) ** 2 % 251).astype(np.uint8).reshape(6, 16, 16, 3)
    np.testing.assert_allclose(model.predict(frames), np.load(export / "probabilities.npy"), 1e-3)
    assert model.classes[0] == "bounce"


@pytest.mark.parametrize(
    "sample", RESUMABLE_SAMPLES.values(), ids=list(map(str, RESUMABLE_SAMPLES))
)
def test_run_gives_stored_embeddings(sample):
    actual = temporal_jax.load(sample / "run").embed(VIDEOS / "test")
    np.testing.assert_allclose(actual, np.load(sample / "expected.npz")["embeddings"], 1e-3, 1e-5)


@pytest.mark.parametrize(
    "sample", RESUMABLE_SAMPLES.values(), ids=list(map(str, RESUMABLE_SAMPLES))
)
@pytest.mark.parametrize("name", ["finetuned", "export"])
def test_classifier_gives_stored_probabilities(sample, name):
    actual = temporal_jax.load(sample / name).predict(VIDEOS / "test")
    np.testing.assert_allclose(actual, np.load(sample / "expected.npz")["probabilities"], 1e-3)


@pytest.mark.parametrize("name", ["finetuned", "export"])
def test_format_3_history_identifies_training_videos(name):
    with pytest.raises(UserError, match="fine-tuned on 1 of the videos"):
        temporal_jax.load(DIRECTORY / "3" / name).test(VIDEOS / "train")


def test_format_2_history_is_recovered_for_export(format_2_sample):
    export = temporal_jax.export(format_2_sample / "finetuned", out=format_2_sample / "export")
    with pytest.raises(UserError, match="fine-tuned on 1 of the videos"):
        temporal_jax.load(export).test(format_2_sample / "videos/train")


def test_format_2_run_rejects_resplit_data(format_2_sample):
    videos = format_2_sample / "videos"
    (videos / "train/sway/1.mp4").rename(videos / "test/sway/1.mp4")
    with pytest.raises(UserError, match="has changed since this network was fine-tuned"):
        temporal_jax.load(format_2_sample / "finetuned").test()


def test_format_2_export_has_unknown_history():
    scores = temporal_jax.load(RESUMABLE_SAMPLES[2] / "export").test(VIDEOS)
    assert scores["seen_in_fine_tuning"] is scores["seen_in_pretraining"] is None
