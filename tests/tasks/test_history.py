"""Runs and exports identify their training videos by content."""

import json
import shutil

import cv2
import pytest

import temporal_jax
from data_pipelines import read_video, synthetic
from data_pipelines.errors import UserError
from temporal_jax.cli.main import main
from tests.data_pipelines.copies import reencode_video
from tests.tasks.runs import finetune_encoder, pretrain_encoder


@pytest.fixture(scope="module")
def finetuned_run(tmp_path_factory, pretrained_run, videos):
    """Its data no longer exists."""
    data = shutil.copytree(videos, tmp_path_factory.mktemp("original") / "data")
    finetune_encoder(pretrained_run, data, run := tmp_path_factory.mktemp("finetuned"))
    shutil.rmtree(data)
    return run


@pytest.fixture
def resplit_videos(videos_copy):
    """One training video has moved to `test`, with another name and encoding."""
    source = videos_copy / "train/spin/spin_001.mp4"
    reencode_video(source, videos_copy / "test/spin/new.mp4", slice(5, None), rate=12)
    source.unlink()
    return videos_copy


def test_run_rejects_scoring_its_training_video(finetuned_run, resplit_videos):
    with pytest.raises(UserError, match=r"fine-tuned on 1 of the videos to score.*new\.mp4"):
        temporal_jax.load(finetuned_run).evaluate(resplit_videos)


def test_history_survives_two_exports(finetuned_run, resplit_videos, tmp_path):
    first = temporal_jax.export(finetuned_run, out=tmp_path / "first")
    second = temporal_jax.export(first, out=tmp_path / "second")
    with pytest.raises(UserError, match="fine-tuned on 1 of"):
        temporal_jax.load(second).test(resplit_videos)


@pytest.mark.slow
def test_second_fine_tune_inherits_history(finetuned_run, videos, tmp_path):
    synthetic.write_dataset(tmp_path / "other", train=2, test=1, seed=1)
    model = finetune_encoder(finetuned_run, tmp_path / "other", tmp_path / "run")
    with pytest.raises(UserError, match="fine-tuned on 6 of"):
        model.test(videos / "train")


def test_second_fine_tune_is_rejected_before_training(finetuned_run, resplit_videos, tmp_path):
    with pytest.raises(UserError, match="fine-tuned on 1 of"):
        finetune_encoder(finetuned_run, resplit_videos, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_unseen_videos_are_scored(finetuned_run, videos):
    scores = temporal_jax.load(finetuned_run).test(videos)
    assert (scores["test_videos"], scores["seen_in_pretraining"]) == (6, 0)


def test_scores_count_pretraining_videos(pretrained_run, resplit_videos, capsys):
    assert main(["evaluate", str(pretrained_run), f"--data={resplit_videos}"]) == 0
    assert "1 of these videos were seen in pretraining" in capsys.readouterr().out


@pytest.mark.slow
def test_identical_copies_do_not_raise_holdout_score(pretrained_run, videos_copy):
    model = temporal_jax.load(pretrained_run)
    expected = model.evaluate(videos_copy / "train")["recall_at_1"]
    for file in list(videos_copy.glob("train/*/*")):
        for index in range(3):
            shutil.copy(file, file.with_name(f"z{index}_{file.name}"))
    assert model.evaluate(videos_copy / "train")["recall_at_1"] == pytest.approx(expected) != 100


def test_max_unreadable_limits_missing_test_videos(pretrained_run, videos_copy, capsys):
    files = sorted(videos_copy.glob("*/*/*"))
    rows = [f"{file},{file.parent.name},{file.parts[-3]}" for file in files]
    (videos_copy / "list.csv").write_text("\n".join(["path,label,split", *rows]))
    for file in files[:4]:
        file.unlink()
    command = ["evaluate", str(pretrained_run), f"--data={videos_copy / 'list.csv'}", "--json"]
    assert main(command) == 1 and "4 are missing" in capsys.readouterr().err
    assert main([*command, "--max-unreadable=0.7"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["split"], scores["test_videos"], scores["missing_videos"]) == ("test", 2, 4)


def test_resuming_rejects_replaced_image(videos, tmp_path):
    for file in sorted(videos.glob("test/*/*"))[:2]:
        (tmp_path / "data" / file.stem).mkdir(parents=True)
        for index, frame in enumerate(read_video(file)[:12]):
            cv2.imwrite(str(last_image := tmp_path / "data" / file.stem / f"{index}.png"), frame)
    pretrain_encoder(tmp_path / "data", tmp_path / "run")
    cv2.imwrite(str(last_image), 255 - frame)
    with pytest.raises(UserError, match=f"{last_image.parent.name}' has other content"):
        pretrain_encoder(tmp_path / "data", tmp_path / "run", train__steps=4)
