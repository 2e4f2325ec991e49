"""`finetune(frozen=True)` and timelines, with a backbone that measures mean color."""

import csv
import dataclasses
import json

import flax.linen as nn
import numpy as np
import pytest

import temporal_jax
from data_pipelines import synthetic
from data_pipelines.errors import UserError
from temporal_jax.cli.main import main
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.encoders import BACKBONES, register_backbone
from temporal_jax.inference.feature_extraction import FeatureExtractor
from temporal_jax.model import Model
from temporal_jax.timeline import features

COLORS = {"red": (200, 30, 30), "=green": (30, 200, 30), "": (90, 90, 90)}
FRAME_RATE = 20
# Seconds and label. Each recording rotates this order.
EVENTS = [(1.0, "red"), (0.5, ""), (1.5, "=green"), (1.0, "red"), (1.0, ""), (1.0, "=green")] * 3


@dataclasses.dataclass(frozen=True)
class MeanColorConfig:
    pass


class MeanColor(nn.Module):
    config: MeanColorConfig

    @nn.compact
    def __call__(self, clips):
        return clips.mean((1, 2, 3)) * self.param("scale", nn.initializers.ones, (3,))


@pytest.fixture(scope="module")
def encoder():
    register_backbone("mean_color", MeanColorConfig, MeanColor)
    overrides = {"encoder.name": "mean_color", "encoder.motion": 0, "clip.frames": 4}
    config = parse_config(load_config("cep_small").values, overrides | {"clip.fps": 2.5})
    yield Model(config, 1, {"params": {"scale": np.ones(3, np.float32)}, "batch_stats": {}})
    del BACKBONES["mean_color"]


def render_event(seconds, label, rng):
    noise = rng.integers(-25, 25, (round(seconds * FRAME_RATE), 4, 4, 3))
    return np.uint8(COLORS[label] + noise).repeat(8, 1).repeat(8, 2)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("recordings"), [("path", "start", "end", "label")]
    for index, split in enumerate(["train", "train", "test"]):
        events, rng = EVENTS[index:] + EVENTS[:index], np.random.default_rng(index)
        (path := directory / split / f"{index}.mp4").parent.mkdir(exist_ok=True)
        frames = np.concatenate([render_event(*event, rng) for event in events])
        synthetic.write_video(path, frames, FRAME_RATE)
        ends = np.cumsum([seconds for seconds, _ in events])
        for end, (seconds, label) in zip(ends, events, strict=True):
            rows += [(f"{split}/{path.name}", end - seconds, end, label)] if label else []
    with (directory / "labels.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    return directory / "labels.csv"


@pytest.fixture(scope="module")
def workdir(encoder, table, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("classifier")
    temporal_jax.finetune(encoder, data=table, workdir=workdir, frozen=True, background="none")
    return workdir


def read_true_rows(table):
    rows = csv.DictReader(table.read_text().splitlines())
    return [row for row in rows if row["path"].startswith("test")]


def test_frozen_run_keeps_encoder(encoder, workdir):
    model = temporal_jax.load(workdir)
    assert model.classes == ("=green", "none", "red")
    assert model.compute_weights_digest() == encoder.compute_weights_digest()


def test_held_out_timeline_is_scored(workdir):
    result = json.loads((workdir / "test.json").read_text())
    timeline = result["timeline"]
    assert (result["top1"], timeline["edit_score"], timeline["f1_at_50"]) == (100, 100, 100)
    assert 85 < timeline["frame_accuracy"] < 100 and timeline["seconds"] == 18


def test_timeline_matches_true_segments(workdir, table):
    rows = temporal_jax.load(workdir).predict_segments(table.parent / "test")
    expected = read_true_rows(table)
    assert [row.label for row in rows] == [row["label"] for row in expected]
    bounds = [(float(row["start"]), float(row["end"])) for row in expected]
    np.testing.assert_allclose([(row.start, row.end) for row in rows], bounds, atol=0.21)


def test_timeline_is_independent_of_block_size(workdir, table, monkeypatch, tmp_path):
    model, recording = temporal_jax.load(workdir), table.parent / "test"
    expected = model.predict_segments(recording)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(features, "_WINDOWS_PER_BLOCK", 20)
    assert [row[:4] for row in model.predict_segments(recording)] == [row[:4] for row in expected]


def test_smoothing_removes_short_segments(workdir, table):
    model, recording = temporal_jax.load(workdir), table.parent / "test"
    assert len(model.predict_segments(recording, smoothing=1000)) <= 1
    assert len(model.predict_segments(recording, smoothing=0)) >= 12


def test_predicted_table_is_valid_data(workdir, table, tmp_path):
    out = tmp_path / "timeline.csv"
    assert (
        main(["predict", str(workdir), str(table.parent / "test"), "--segments", f"--out={out}"])
        == 0
    )
    assert (
        out.read_text().startswith("path,start,end,label,probability\n")
        and ",'=green," in out.read_text()
    )
    videos = temporal_jax.load(workdir).resolve_videos(out)
    assert sorted(v.label for v in videos) == sorted(row["label"] for row in read_true_rows(table))


def test_prediction_of_table_has_times(workdir, table, capsys):
    assert main(["predict", str(workdir), str(table)]) == 0
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert len(rows) == 36 and list(rows[0]) == ["path", "start", "end", "class", "probability"]


def test_export_predicts_same_timeline(workdir, table, tmp_path):
    exported, recording = temporal_jax.export(workdir, out=tmp_path), table.parent / "test"
    expected = temporal_jax.load(workdir).predict_segments(recording)
    assert temporal_jax.load(exported).predict_segments(recording) == expected


def test_new_labels_are_fitted_from_cached_features(encoder, table, workdir, tmp_path, monkeypatch):
    monkeypatch.setattr(FeatureExtractor, "extract_tasks", None)
    (renamed := table.with_name("renamed.csv")).write_text(table.read_text().replace("red", "rot"))
    for data, step in ((table, 1), (renamed, 2)):
        model = temporal_jax.finetune(encoder, data=data, workdir=tmp_path, frozen=True)
        assert model.step == step
    assert model.classes == ("=green", "rot")


def test_learned_segments_are_not_scored(workdir, table):
    swapped = table.with_name("swapped.csv")
    header, *lines = table.read_text().splitlines()
    splits = ["train" if line.startswith("test") else "test" for line in lines]
    swapped.write_text(
        "\n".join([f"{header},split", *map(",".join, zip(lines, splits, strict=True))])
    )
    with pytest.raises(UserError, match="fine-tuned on"):
        temporal_jax.load(workdir).test(swapped)


def test_frozen_classifier_equals_linear_probe(encoder, tmp_path):
    rng, labels = np.random.default_rng(0), ["red", "=green"] * 12
    # A third of the labels are wrong, so that the score is not trivially 100.
    colors = [labels[index + (index % 3 == 0)] for index in range(len(labels))]
    videos = [
        (render_event(2, color, rng), label) for color, label in zip(colors, labels, strict=True)
    ]
    model = temporal_jax.finetune(encoder, data=videos, workdir=tmp_path, frozen=True)
    result = model.evaluate()
    assert 50 < result["classifier"]["top1"] == result["linear_top1"] < 100
    assert "timeline" not in result["classifier"]


def test_frozen_fit_needs_pretrained_model(table, tmp_path):
    with pytest.raises(UserError, match="needs a pretrained model"):
        temporal_jax.finetune(data=table, workdir=tmp_path, frozen=True)


def test_background_needs_segments(encoder, videos, tmp_path):
    with pytest.raises(UserError, match="only whole videos"):
        temporal_jax.finetune(encoder, data=videos, workdir=tmp_path, frozen=True, background="x")


@pytest.mark.slow
def test_trained_classifier_predicts_timeline(encoder, table, tmp_path):
    overrides = {"train.steps": 150, "train.batch_size": 8, "optimizer.learning_rate": 0.05}
    overrides |= {"finetune.dropout": 0, "augment.jitter": 0, "augment.grey": 0}
    overrides |= {"augment.fade_background": 0}
    options = {"data": table, "workdir": tmp_path, "background": "none"}
    model = temporal_jax.finetune(encoder, **options, overrides=overrides)
    assert model.test()["timeline"]["f1_at_25"] > 80
    with pytest.raises(UserError, match="has a trained run"):
        temporal_jax.finetune(encoder, **options, frozen=True)
