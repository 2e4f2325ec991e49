"""Evaluation beside other models."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

import temporal_jax
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.identity.history import History
from temporal_jax.cli.main import main
from temporal_jax.inference.feature_extraction import FeatureExtractor
from temporal_jax.model import Model
from tests.helpers import small_configs
from tests.helpers.pretrained import write_miniature_model
from tests.reports.pages import Page

SMALL_CLIP = {"clip.size": 16, "clip.frames": 2}
SCORE_KEYS = ("linear_top1", "knn_top1", "recall_at_1", "recall_at_5", "intervals")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Its name needs escaping in HTML and in plots."""
    return write_miniature_model(tmp_path_factory.mktemp("hub") / "<img>$dino^$", "dinov2")


@pytest.fixture(scope="module")
def scores(pretrained_run, published):
    baselines = [(published, SMALL_CLIP), pretrained_run]
    return temporal_jax.load(pretrained_run).evaluate(baselines=baselines)


@pytest.fixture
def forbid_encoding(monkeypatch):
    def fail_test(*_):
        pytest.fail("A video was encoded.")

    monkeypatch.setattr(FeatureExtractor, "extract_rows", fail_test)


def select_scores(result):
    return [result[key] for key in SCORE_KEYS] + [row["top1"] for row in result["few_labels"]]


def create_flags(published):
    return [
        f"--baseline={published}",
        *(f"--baseline-config={k}={v}" for k, v in SMALL_CLIP.items()),
    ]


def test_baselines_do_not_change_own_scores(scores, pretrained_run):
    alone = temporal_jax.load(pretrained_run).evaluate()
    changed = {key for key in alone if alone[key] != scores[key]}
    assert changed == {"baselines", "seconds_per_video", "cpu_seconds_per_video"}
    assert alone["initialization"] == "random"


def test_baseline_scores_as_if_evaluated_alone(scores, published, videos):
    model = temporal_jax.load(published, SMALL_CLIP | {"encoder.pooling": scores["pooling"]})
    baseline = scores["baselines"][0]
    assert select_scores(baseline) == select_scores(model.evaluate(videos))
    assert (baseline["name"], baseline["clip"]["sampling"]) == (str(published), "sparse")
    assert baseline["gain"]["knn_top1"] == pytest.approx(scores["knn_top1"] - baseline["knn_top1"])


def test_model_has_no_gain_over_itself(scores):
    baseline = scores["baselines"][1]
    assert set(baseline["gain"].values()) == {row["gain"] for row in baseline["few_labels"]} == {0}


def test_repeated_command_encodes_nothing(
    scores, pretrained_run, published, forbid_encoding, capsys
):
    flags = [*create_flags(published), f"--baseline={pretrained_run}", "--json"]
    assert main(["evaluate", str(pretrained_run), *flags]) == 0
    assert json.loads(capsys.readouterr().out) == scores


def test_text_has_gain_and_cost(scores, pretrained_run, published, capsys):
    assert main(["evaluate", str(pretrained_run), *create_flags(published)]) == 0
    lines, baseline = capsys.readouterr().out.splitlines(), scores["baselines"][0]
    row = [line for line in lines if line.startswith("k-NN")][1].replace(" ", "")
    gain = baseline["gain"]["knn_top1"], *baseline["gain_intervals"]["knn_top1"]
    assert row.endswith("{:+z.1f}[{:+z.1f},{:+z.1f}]".format(*gain))
    assert lines[-1].startswith(str(published)) and "2 x 16 x 16" in lines[-1]
    assert lines[-1].split()[-2] == f"{baseline['seconds_per_video']:.3f}"


@pytest.mark.slow
def test_report_shows_baseline_name_as_text(scores, pretrained_run, published, tmp_path):
    out = tmp_path / "report.html"
    assert main(["report", str(pretrained_run), f"--out={out}", *create_flags(published)]) == 0
    page = Page(out)
    assert ["Score (%)", "trained", "baseline", "gain"] in page.rows
    assert str(published) in [row[0] for row in page.rows] and "<img>" not in page.source


@pytest.mark.parametrize("pooling", ["mean", "grid"])
@pytest.mark.slow
def test_baseline_gets_pooling_and_region(pretrained_run, published, videos, pooling):
    shared = {"encoder.pooling": pooling, "clip.region": (0, 0, 0.5, 1)}
    other_pooling = {"encoder.pooling": "grid" if pooling == "mean" else "mean"}
    baseline = temporal_jax.load(published, SMALL_CLIP | other_pooling)
    (result,) = temporal_jax.load(pretrained_run, shared).evaluate(baselines=[baseline])[
        "baselines"
    ]
    expected = temporal_jax.load(baseline, shared).evaluate(videos)
    assert select_scores(result) == select_scores(expected)
    assert (result["pooling"], result["features"]) == (pooling, expected["features"])


@pytest.mark.slow
def test_video_unreadable_for_baseline_is_excluded_for_all(
    pretrained_run, videos_copy, tmp_path, monkeypatch
):
    paths = [str(next(videos_copy.glob(f"{split}/spin/*"))) for split in ("train", "test")]
    read_clips = ClipReader.read_uniform_clips

    def fail_longer_clips(reader, video, *arguments, **keywords):
        if reader.clip.frames == 3 and video.path in paths:
            raise VideoDecodeError(video.path, "a frame is corrupt")
        return read_clips(reader, video, *arguments, **keywords)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(ClipReader, "read_uniform_clips", fail_longer_clips)
    model = temporal_jax.load(pretrained_run)
    result = model.evaluate(videos_copy, baselines=[(model, {"clip.frames": 3})])
    assert (result["train_videos"], result["test_videos"], result["unreadable_videos"]) == (
        17,
        5,
        2,
    )
    for path in paths:
        Path(path).unlink()
    assert select_scores(result) == select_scores(model.evaluate(videos_copy))


def test_copy_that_baseline_learned_is_excluded_for_all(pretrained_run):
    model = temporal_jax.load(pretrained_run)
    history = History(leaked=model.config.open_dataset().test[:2])
    result = model.evaluate(baselines=[dataclasses.replace(model, load_history=lambda: history)])
    assert (result["test_videos"], result["seen_in_fine_tuning"]) == (4, 2)


@pytest.mark.parametrize(
    ("data", "split", "message"), [("train", None, r"on \d+ of the videos"), ("", 2, "on split 1")]
)
@pytest.mark.slow
def test_baseline_fine_tuned_on_scored_videos_is_rejected(
    pretrained_run, brightness_run, brightness_videos, forbid_encoding, data, split, message
):
    model = temporal_jax.load(pretrained_run)
    with pytest.raises(UserError, match=f"Baseline '.*brightness.*fine-tuned {message}"):
        model.evaluate(brightness_videos / data, split=split, baselines=[brightness_run])


@pytest.mark.slow
def test_store_too_coarse_for_baseline_is_rejected(
    pretrained_run, published, videos, tmp_path, forbid_encoding, capsys
):
    fps = temporal_jax.load(pretrained_run).config.clip.fps
    temporal_jax.prepare(videos, out=tmp_path / "s", overrides=SMALL_CLIP | {"clip.fps": fps})
    flags = [f"--data={tmp_path / 's'}", f"--baseline={published}"]
    assert main(["evaluate", str(pretrained_run), *flags]) == 1
    assert re.search("Baseline .*dino.*too coarse.*temporal-jax prepare", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--baseline={run}", "--baseline=absent"], "Baseline 'absent': 'absent' does not exist"),
        (["--baseline-config=clip.size=32", "--baseline={run}"], "must follow the --baseline"),
        (["--baseline={run}", "--baseline-config=112"], "is not KEY=VALUE"),
        (["--baseline={run}", "--baseline-config=seed=1"], "'seed' cannot change"),
        (["--baseline={run}", "--baseline-config=encoder.pooling=grid"], "the evaluated model"),
    ],
)
def test_invalid_baseline_fails_before_encoding(
    pretrained_run, forbid_encoding, capsys, flags, message
):
    flags = [flag.format(run=pretrained_run) for flag in flags]
    assert main(["evaluate", str(pretrained_run), *flags]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("baselines", ["runs/other", [3], None])
def test_baselines_of_wrong_type_are_rejected(pretrained_run, baselines):
    with pytest.raises(UserError, match="baselines has"):
        temporal_jax.load(pretrained_run).evaluate(baselines=baselines)


def test_generated_scenes_reject_baselines(pretrained_run):
    model = Model(small_configs.create_config("mixed_shapes"), 0, {})
    with pytest.raises(UserError, match="scored on labeled videos"):
        model.evaluate(baselines=[pretrained_run])


def test_autoencoder_baseline_needs_mean_pooling(pretrained_run):
    model = temporal_jax.load(pretrained_run, {"encoder.pooling": "grid"})
    with pytest.raises(UserError, match="Baseline 'baseline 1': An autoencoder cannot have"):
        model.evaluate(baselines=[Model(small_configs.create_config("mixed"), 0, {})])


@pytest.mark.slow
def test_published_model_has_no_untrained_scores(published, videos, capsys):
    result = temporal_jax.load(published, SMALL_CLIP).evaluate(videos)
    assert result["initialization"] is result["untrained"] is result["gain"] is None
    flags = [f"--config.{key}={value}" for key, value in SMALL_CLIP.items()]
    assert main(["evaluate", str(published), f"--data={videos}", *flags]) == 0
    assert "untrained" not in (out := capsys.readouterr().out) and "CPU seconds" in out


@pytest.mark.slow
def test_fine_tuned_run_is_compared_with_its_initial_weights(
    pretrained_run, brightness_run, videos, capsys
):
    result = temporal_jax.load(brightness_run).evaluate(videos)
    expected = temporal_jax.load(pretrained_run, {"encoder.pooling": result["pooling"]}).evaluate()
    assert result["initialization"] == "pretrained"
    assert result["untrained"] == {key: expected[key] for key in result["untrained"]}
    assert result["untrained"] != expected["untrained"]
    assert main(["evaluate", str(brightness_run), f"--data={videos}"]) == 0
    assert "untrained" not in (out := capsys.readouterr().out) and "pretrained weights" in out


@pytest.mark.slow
def test_sweep_is_compared_with_its_initial_weights(pretrained_run, videos, tmp_path):
    overrides = small_configs.get_size_overrides("cvrl_small")
    overrides = {key: value for key, value in overrides.items() if not key.startswith("encoder.")}
    overrides |= {"encoder.initial_weights": pretrained_run, "train.steps": 2}
    options = {"data": videos, "workdir": tmp_path, "overrides": overrides, "grid": {"seed": [1]}}
    rows = temporal_jax.sweep("cvrl_small", **options)
    trial = temporal_jax.load(tmp_path / "runs" / rows[0]["run"]).evaluate()
    untrained = {r["measure"]: r["untrained_accuracy"] for r in rows if r["split"] == "test"}
    assert untrained == trial["untrained"]
    assert {row["initialization"] for row in rows} == {"pretrained"}
    page = Page(temporal_jax.report(tmp_path))
    assert "initial linear_top1" in page.text and "pretrained weights" in page.text
    with pytest.raises(UserError, match="only sweeps"):
        temporal_jax.report(tmp_path, baselines=[pretrained_run])
