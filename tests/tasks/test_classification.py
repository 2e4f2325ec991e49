"""Fine-tuning on video files, and its scores."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import temporal_jax
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import UserError
from tests.helpers.faults import patch_train_step, raise_interrupt
from tests.helpers.small_configs import assert_trees_equal
from tests.tasks.runs import BRIGHTNESS_CLASSES, LEARNING_OVERRIDES, finetune_encoder


def read_test_result(run):
    return json.loads((run / "test.json").read_text())


def test_classifier_learns_labels(brightness_run):
    scores = read_test_result(brightness_run)
    assert (scores["top1"], scores["split"], scores["test_videos"]) == (100, "test", 6)


def test_stored_result_equals_evaluation(brightness_run):
    expected = temporal_jax.load(brightness_run).evaluate()["classifier"]
    assert read_test_result(brightness_run) == expected


def test_confusion_table_escapes_formulas(brightness_run):
    with (brightness_run / "confusion.csv").open() as file:
        assert list(csv.reader(file))[2] == ["'=dark", "0", "2", "0"]


@pytest.mark.slow
def test_report_escapes_class_names(brightness_run):
    page = Path(temporal_jax.report(brightness_run)).read_text()
    assert "confusion matrix" in page and "<b>" not in page and "&lt;b&gt;" in page


@pytest.mark.slow
def test_training_starts_from_pretrained_weights(pretrained_run, brightness_videos, tmp_path):
    model = finetune_encoder(pretrained_run, brightness_videos, tmp_path, finetune__encoder_rate=0)
    expected = temporal_jax.load(pretrained_run).variables["params"]
    assert_trees_equal(model.variables["params"], expected)


def test_holdout_is_not_trained_on(pretrained_run, brightness_videos, tmp_path, monkeypatch):
    names, read_clips = set(), ClipReader.read_random_clips
    monkeypatch.setattr(
        ClipReader,
        "read_random_clips",
        lambda self, video, *rest: names.add(video.name) or read_clips(self, video, *rest),
    )
    overrides = LEARNING_OVERRIDES | {"train__steps": 4}
    finetune_encoder(pretrained_run, brightness_videos / "train", tmp_path, **overrides)
    assert names == {f"{name}/{index}.mp4" for name in BRIGHTNESS_CLASSES for index in range(3)}
    assert read_test_result(tmp_path)["split"] == "held-out quarter"


def test_resuming_rejects_other_pretrained_weights(brightness_run, brightness_videos, tmp_path):
    run = shutil.copytree(brightness_run, tmp_path / "run")
    with pytest.raises(UserError, match="the pretrained model has other weights"):
        finetune_encoder(brightness_run, brightness_videos, run, **LEARNING_OVERRIDES)


def test_other_architecture_is_rejected(pretrained_run, brightness_videos, tmp_path):
    run = tmp_path / "run"
    with pytest.raises(UserError, match=r"has no .*stage0.* unexpected .*unit"):
        finetune_encoder(pretrained_run, brightness_videos, run, encoder__name="resnet_narrow")
    assert not run.exists()


def test_unknown_class_is_rejected(brightness_run, videos):
    with pytest.raises(UserError, match="'bounce' has no training videos"):
        temporal_jax.load(brightness_run).test(videos)


def test_training_videos_are_not_scored(brightness_run, brightness_videos):
    with pytest.raises(UserError, match="fine-tuned on 3 of the videos to score"):
        temporal_jax.load(brightness_run).evaluate(brightness_videos / "train")


def test_other_official_split_is_rejected(brightness_run):
    with pytest.raises(UserError, match="once for each split"):
        temporal_jax.load(brightness_run).evaluate(split=2)


@pytest.fixture
def interrupted_run(brightness_run, pretrained_run, brightness_videos, tmp_path, monkeypatch):
    """An extension of `brightness_run` that saved step 62, and ended before its test."""
    run = shutil.copytree(brightness_run, tmp_path / "run")
    overrides = LEARNING_OVERRIDES | {"train__steps": 70, "train__checkpoint_every": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch_train_step(patch, 64, raise_interrupt)
        finetune_encoder(pretrained_run, brightness_videos, run, **overrides)
    return run


def test_new_checkpoint_deletes_stale_result(interrupted_run):
    assert temporal_jax.load(interrupted_run).step == 62
    assert not any((interrupted_run / name).exists() for name in ("test.json", "confusion.csv"))


def test_report_omits_stale_result(interrupted_run, brightness_run):
    shutil.copy(brightness_run / "test.json", interrupted_run)
    assert "confusion matrix" not in Path(temporal_jax.report(interrupted_run)).read_text()
