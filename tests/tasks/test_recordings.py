"""Pretraining, scoring and fine-tuning on long recordings and their segments."""

import json

import numpy as np
import pytest

import temporal_jax
from data_pipelines import read_video, synthetic
from data_pipelines.errors import UserError
from data_pipelines.views import FIRST_MOMENT_ID
from temporal_jax import tasks
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config import migration
from temporal_jax.config.presets import load_config
from temporal_jax.methods import is_easy_negative
from temporal_jax.reports.dataset import format_inspection
from tests.data_pipelines.copies import write_frames
from tests.helpers.small_configs import create_config
from tests.tasks.runs import finetune_encoder, pretrain_encoder

FRAME_RATE = 12


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Two recordings of 24 s, with a table for each. Dark and light seconds alternate."""
    root, rng = tmp_path_factory.mktemp("recordings"), np.random.default_rng(0)
    levels = np.tile([60, 190], 12).repeat(FRAME_RATE)[:, None, None, None]
    for split in ("train", "test"):
        (root / split).mkdir()
        frames = levels + rng.integers(-50, 50, (len(levels), 4, 4, 3)).repeat(4, 1).repeat(4, 2)
        synthetic.write_video(root / split / "a.mp4", frames.astype(np.uint8), FRAME_RATE)
        write_table(root / f"{split}.csv", f"{split}/a.mp4", range(24))
    return root


def write_table(file, path, seconds):
    rows = (f"{path},{t},{t + 1},{('dark', 'light')[t % 2]}\n" for t in seconds)
    file.write_text("path,start,end,label\n" + "".join(rows))
    return file


@pytest.fixture(scope="module")
def model(recordings, tmp_path_factory):
    data, workdir = recordings / "train/a.mp4", tmp_path_factory.mktemp("run")
    return pretrain_encoder(data, workdir, clip__region="0,0,0.5,1")


def test_neighboring_moments_are_not_negatives():
    moments = FIRST_MOMENT_ID + np.arange(4)
    mask = is_easy_negative(moments[1:2], np.array([*moments, -1]))
    assert mask.tolist() == [[False, False, False, True, False]]


def test_directory_with_tables_pretrains_on_whole_recordings(recordings):
    whole, labeled = (
        tasks.create_task(create_config(data__path=str(path)))
        for path in (recordings / "train", recordings)
    )
    assert labeled.compute_fingerprint() == whole.compute_fingerprint()
    assert (len(labeled.split.train), len(labeled.split.test)) == (24, 24)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"data__sampling": "video"}, "at least two"), ({"clip__fps": 0.5}, "too close")],
)
def test_one_recording_without_negatives_is_rejected(recordings, overrides, cause):
    config = create_config(data__path=str(recordings / "train/a.mp4"), **overrides)
    with pytest.raises(UserError, match=f"one training video.*{cause}"):
        tasks.create_task(config).compute_fingerprint()


def test_earlier_run_keeps_sampling_each_video_equally(recordings):
    stored = migration.write_stored_config(create_config())
    del stored["data"]["sampling"], stored["clip"]["region"]
    arguments, values = ConfigArguments(recordings), load_config("cep_small").values
    resumed = arguments.parse_values(values, migration.read_stored_config(stored))
    assert tasks.create_task(resumed).duration_sampler is None
    assert tasks.create_task(
        arguments.parse_values(values)
    ).duration_sampler.seconds == pytest.approx(24)


@pytest.mark.parametrize("region", ["0,0,640,480", "0.5,0,0.5,1", "0,0,1"])
def test_invalid_region_is_rejected(region):
    with pytest.raises(UserError, match=r"Invalid config value clip.*region"):
        create_config(clip__region=region)


def test_inspection_names_segments_and_labeled_time(recordings):
    text = format_inspection(temporal_jax.inspect(recordings / "train.csv", config="cep_small"))
    assert "24 segments in 2 classes" in text and "Labeled time: 24.0 s of 24.0 s" in text


@pytest.mark.slow
def test_table_scores_as_cut_files(model, recordings, tmp_path):
    for split in ("train", "test"):
        frames = read_video(recordings / split / "a.mp4").reshape(24, FRAME_RATE, 16, 16, 3)
        for index, cut in enumerate(frames):
            path = tmp_path / split / ("dark", "light")[index % 2] / f"{index:02}.nut"
            write_frames(path, cut, codec="ffv1", pixel_format="bgr0", rate=FRAME_RATE)
    files = sorted(tmp_path.glob("test/*/*.nut"), key=lambda path: path.name)
    np.testing.assert_array_equal(model.embed(recordings / "test.csv"), model.embed(files))
    table, cuts = model.evaluate(recordings), model.evaluate(tmp_path)
    for key in ("linear_top1", "knn_top1", "recall_at_1", "train_videos", "test_videos"):
        assert table[key] == cuts[key], key
    assert (table["test_videos"], table["seen_in_pretraining"]) == (24, 0)


@pytest.mark.slow
def test_one_recording_is_scored_on_later_segments(model, recordings):
    result = model.evaluate(recordings / "train.csv")
    assert (result["train_videos"], result["test_videos"]) == (17, 6)
    assert result["seen_in_pretraining"] == 6


@pytest.mark.slow
def test_unlabeled_recording_is_scored_by_retrieving_moments(model):
    result = tasks.create_model_task(model).evaluate_or_retrieve(model)
    assert result.video_count > 2


@pytest.mark.slow
def test_fine_tuned_model_refuses_only_learned_segments(model, recordings, tmp_path):
    video = recordings / "train/a.mp4"
    tuned = finetune_encoder(
        model, write_table(tmp_path / "a.csv", video, range(12)), tmp_path / "r"
    )
    temporal_jax.export(tuned, out=tmp_path / "model.safetensors")
    exported = temporal_jax.load(tmp_path / "model.safetensors")
    later = write_table(tmp_path / "later.csv", video, range(12, 24))
    assert exported.evaluate(later)["seen_in_fine_tuning"] == 0
    with pytest.raises(UserError, match=r"fine-tuned on 1 .* from 6 to 7 s"):
        exported.evaluate(write_table(tmp_path / "earlier.csv", video, range(8)))


@pytest.mark.slow
def test_export_keeps_region(model, recordings, tmp_path):
    temporal_jax.export(model, out=tmp_path / "model.safetensors")
    stored = json.loads((tmp_path / "model.json").read_text())
    assert stored["preprocessing"]["region"] == [0, 0, 0.5, 1]
    frames = read_video(recordings / "test/a.mp4")[:FRAME_RATE]
    masked = frames * (np.arange(16) < 8)[:, None].astype(np.uint8)
    rows = temporal_jax.load(tmp_path / "model.safetensors").embed([frames, masked])
    np.testing.assert_array_equal(rows[0], rows[1])
