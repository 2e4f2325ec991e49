"""Whole runs of the autoencoder on generated data."""

import numpy as np
import pytest

import temporal_jax
from data_pipelines.errors import UserError
from data_pipelines.scenes import generate
from tests.helpers.commands import read_metrics
from tests.helpers.faults import patch_train_step, raise_interrupt
from tests.helpers.small_configs import to_dotted_keys
from tests.training.runs import assert_runs_equal

pytestmark = pytest.mark.slow

OVERRIDES = {
    "scenes.label_every": "2",
    "train.steps": 400,
    "train.log_every": 50,
    "train.checkpoint_every": 100,
    "train.validate_every": 100,
}


def train_autoencoder(workdir, **overrides):
    overrides = OVERRIDES | to_dotted_keys(overrides)
    return temporal_jax.pretrain("mixed_shapes", workdir=workdir, overrides=overrides)


@pytest.fixture(scope="module")
def shapes_run(tmp_path_factory):
    train_autoencoder(workdir := tmp_path_factory.mktemp("shapes"))
    return workdir


@pytest.mark.parametrize("term", ["loss_reconstruction", "loss_coherence"])
def test_loss_term_decreases(shapes_run, term):
    first, *_, last = read_metrics(shapes_run)
    assert last[term] < 0.8 * first[term]


def test_invariant_units_stay_active(shapes_run):
    assert read_metrics(shapes_run)[-1]["live_invariant"] > 0.9


def test_validation_is_logged(shapes_run):
    assert read_metrics(shapes_run)[-1].keys() >= {"validation_loss", "validation_top1"}


def test_trained_codes_outscore_untrained(shapes_run):
    scores = temporal_jax.load(shapes_run).evaluate()
    assert scores["split"] == "held_out"
    assert scores["linear_top1"] > scores["untrained"]["linear_top1"] + 10


def test_interrupted_run_resumes_exactly(shapes_run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch_train_step(patch, 251, raise_interrupt)
        train_autoencoder(tmp_path)
    assert temporal_jax.load(tmp_path).step == 200
    train_autoencoder(tmp_path)
    assert_runs_equal(tmp_path, shapes_run)


def test_early_stopping_persists_until_disabled(tmp_path):
    overrides = {"optimizer__learning_rate": 1e-9, "train__checkpoint_every": 400}
    steps = [train_autoencoder(tmp_path, train__patience=n, **overrides).step for n in (2, 2, 0)]
    assert steps == [300, 300, 400]


def test_code_is_independent_of_batch(shapes_run):
    model, frames = temporal_jax.load(shapes_run), generate("shapes").frames
    codes = model.codes(frames[:300])
    assert codes.shape == (300, 120)
    np.testing.assert_allclose(model.codes(frames[299:300]), codes[299:], atol=1e-6)


def test_float_frames_are_rejected(shapes_run):
    with pytest.raises(UserError, match="uint8 frames of 12x12"):
        temporal_jax.load(shapes_run).codes(np.zeros((2, 12, 12)))
