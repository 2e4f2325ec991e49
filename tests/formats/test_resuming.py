"""The runs, sweeps and stores of earlier releases resume.

The videos include a byte-identical leak, and a trimmed one that the format 2 runs trained on.
"""

import json
import shutil

import pytest
from flax import traverse_util

import temporal_jax
from data_pipelines import sources
from data_pipelines.videos import hash_listing
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config import migration
from temporal_jax.config.presets import load_config
from tests.formats import samples
from tests.formats.samples import copy_sample
from tests.helpers.commands import read_metrics


def read_json(file):
    return json.loads(file.read_text())


@pytest.fixture(params=samples.RESUMABLE_SAMPLES)
def format_version(request):
    return request.param


@pytest.fixture
def sample(format_version, tmp_path):
    return copy_sample(format_version, tmp_path / "sample")


@pytest.fixture
def stored_crop(sample):
    """Format 2 has no such key, and always cropped the center."""
    return read_json(sample / "run/run.json")["config"]["clip"].get("crop", "center")


@pytest.mark.slow
def test_format_1_run_resumes(videos, tmp_path):
    run = shutil.copytree(samples.DIRECTORY / "1/run", tmp_path / "run")
    metadata = read_json(file := run / "checkpoints/2/record/metadata")
    # The sample's own videos are not stored, so it gets the fingerprint of others.
    metadata["data"]["fingerprint"] = hash_listing(sources.open_dataset(videos).train)
    file.write_text(json.dumps(metadata))
    overrides = traverse_util.flatten_dict(metadata["config"], sep=".") | {"train.steps": 3}
    model = temporal_jax.pretrain("cep_small", data=videos, workdir=run, overrides=overrides)
    assert (model.step, read_json(run / "run.json")["format_version"]) == (3, 5)


@pytest.mark.slow
def test_run_resumes_twice(sample, format_version, stored_crop):
    run = sample / "run"
    for steps in (3, 4):
        options = {
            "data": sample / "videos",
            "overrides": samples.PRETRAINING | {"train.steps": steps},
        }
        model = temporal_jax.pretrain("cep_small", workdir=run, **options)
        assert (model.step, model.config.clip.crop) == (steps, stored_crop)
    assert model.evaluate()["seen_in_pretraining"] == (format_version == 2)


@pytest.mark.slow
def test_resumed_run_drops_unused_proxy(sample):
    run, overrides = sample / "run", samples.PRETRAINING | {"train.steps": 3}
    temporal_jax.pretrain("cep_small", data=sample / "videos", workdir=run, overrides=overrides)
    has_proxy = ["proxy" in (run / f"checkpoints/{n}/state/_METADATA").read_text() for n in (2, 3)]
    assert (has_proxy, read_json(run / "run.json")["format_version"]) == ([True, False], 5)


@pytest.mark.slow
def test_format_4_cep_run_keeps_its_objective(tmp_path):
    sample = samples.copy_with_videos(samples.CEP_PAPER_SAMPLE, tmp_path / "sample")
    run, overrides = sample / "run", samples.CEP_PAPER | {"train.steps": 5}
    temporal_jax.pretrain("cep_paper", data=sample / "videos", workdir=run, overrides=overrides)
    losses = [row["loss"] for row in read_metrics(run)]
    assert losses == pytest.approx(read_json(sample / "resumed_losses.json"), 1e-3)


@pytest.mark.parametrize("preset", ["cep", "cep_paper", "dpc_cep_small"])
def test_format_4_cep_section_is_inherited(preset):
    values = load_config(preset).values
    added = {"cycle_reference": "start", "lag_reference_steps": 0, "noise_reference_size": 0}
    stored = migration.write_stored_config(ConfigArguments().parse_values(values))
    stored["cep"] = {key: value for key, value in stored["cep"].items() if key not in added}
    earlier = migration.read_stored_config(stored)
    assert added.items() <= vars(earlier.methods["cep"]).items()
    assert ConfigArguments().parse_values(values, earlier) == earlier


@pytest.mark.slow
def test_fine_tune_resumes(sample, format_version, stored_crop):
    options = {"data": sample / "videos", "overrides": samples.FINE_TUNING | {"train.steps": 3}}
    model = temporal_jax.finetune(sample / "run", workdir=sample / "finetuned", **options)
    scores = read_json(sample / "finetuned/test.json")
    assert (scores["step"], model.config.clip.crop) == (3, stored_crop)
    # The test video whose copy the run has learned is excluded.
    expected = (3, 1) if format_version == 2 else (4, 0)
    assert (scores["test_videos"], scores["seen_in_fine_tuning"]) == expected


def resume_sweep(sample, format_version, seed):
    grid = {"seed": [seed]} | ({"mixed.alpha": [0.3]} if format_version == 3 else {})
    options = {"data": sample / "videos", "overrides": samples.SWEEP, "grid": grid}
    return temporal_jax.sweep("mixed", workdir=sample / "sweep", **options)


def test_finished_sweep_changes_no_result(tmp_path):
    sample = copy_sample(3, tmp_path / "sample")
    files = [sample / "sweep/results.csv", *sample.glob("sweep/runs/*/*.json*")]
    expected = [file.read_text() for file in files]
    resume_sweep(sample, 3, seed=0)
    assert [file.read_text() for file in files] == expected
    assert len(list(sample.glob("sweep/runs/*"))) == 1


@pytest.mark.slow
def test_extended_sweep_does_not_retrain_finished_trial(sample, format_version, stored_crop):
    (metrics_file,) = sample.glob("sweep/runs/*/metrics.jsonl")
    expected = metrics_file.read_text()
    rows = resume_sweep(sample, format_version, seed=1)
    assert metrics_file.read_text() == expected and {row["seed"] for row in rows} == {0, 1}
    for run in sample.glob("sweep/runs/*"):
        assert read_json(run / "scores.json")["format_version"] == 3
        assert temporal_jax.load(run).config.clip.crop == stored_crop


def test_unfinished_store_is_completed(tmp_path):
    sample = copy_sample(2, tmp_path / "sample")
    (shard,) = sample.glob("store/*array_record*")
    expected = shard.read_bytes()
    summary = temporal_jax.prepare(sample / "videos", out=sample / "store", overrides=samples.CLIP)
    assert (summary["videos"], shard.read_bytes()) == (11, expected)
    leaks = sources.open_dataset(sample / "store").leaks
    assert [leak.video.name for leak in leaks] == ["sway/copy.mp4"]
