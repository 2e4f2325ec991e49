"""Resuming a run from its newest usable checkpoint."""

import os

import orbax.checkpoint as ocp
import pytest

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.storage import read_errors
from temporal_jax.storage.read_errors import CorruptCheckpointError
from tests.helpers.commands import read_metrics, restore_final_state
from tests.helpers.faults import patch_train_step, raise_interrupt
from tests.training.runs import assert_runs_equal, train_run


@pytest.fixture(autouse=True)
def no_retry_delay(monkeypatch):
    monkeypatch.setattr(read_errors, "_RETRY_DELAYS_SECONDS", (0, 0))


def interrupt_run(run, data, monkeypatch, **overrides):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch_train_step(patch, 4, raise_interrupt)
        train_run(run, data, **overrides)


def corrupt_checkpoint(run, step):
    (run / f"checkpoints/{step}/state/manifest.ocdbt").write_text("corrupt")


def list_checkpoints(run):
    return sorted(os.listdir(run / "checkpoints"))


def test_interrupted_run_resumes_exactly(finished_run, videos, tmp_path, monkeypatch):
    interrupt_run(tmp_path, videos, monkeypatch, train__validate_every=3)
    assert (temporal_jax.load(tmp_path).step, len(read_metrics(tmp_path))) == (2, 3)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "ti')
    train_run(tmp_path, videos, train__validate_every=3, data__cache_gb=0)
    assert_runs_equal(tmp_path, finished_run)


@pytest.mark.slow
def test_bank_of_clips_resumes_exactly(videos, tmp_path, monkeypatch):
    interrupt_run(tmp_path / "resumed", videos, monkeypatch, cep__bank="dynamic")
    for name in ("resumed", "uninterrupted"):
        train_run(tmp_path / name, videos, cep__bank="dynamic")
    assert_runs_equal(tmp_path / "resumed", tmp_path / "uninterrupted")


def test_checkpoint_has_teachers_and_bank(finished_run):
    state = restore_final_state(finished_run)
    assert set(state.teachers) == {"proxy", "lagged"}
    assert (state.memory.video_indices >= 0).all()


def test_finished_run_is_not_retrained(run_copy, finished_run, videos):
    assert train_run(run_copy, videos).step == 6
    assert read_metrics(run_copy) == read_metrics(finished_run)


def test_raising_steps_extends_run(run_copy, finished_run, videos):
    assert train_run(run_copy, videos, train__steps=7).step == 7
    assert read_metrics(run_copy)[:-1] == read_metrics(finished_run)


def test_changed_config_and_data_are_named(run_copy, finished_run, videos):
    with pytest.raises(UserError, match=r"seed \(0, now 1\), clip.fps .* data.path \(its videos"):
        train_run(run_copy, videos / "test", seed=1, clip__fps=3, train__steps=9)
    assert (run_copy / "run.json").read_text() == (finished_run / "run.json").read_text()


def test_load_rejects_corrupt_checkpoint_until_moved(run_copy):
    corrupt_checkpoint(run_copy, 6)
    with pytest.raises(CorruptCheckpointError, match="is corrupt"):
        temporal_jax.load(run_copy)
    (run_copy / "checkpoints/6").rename(run_copy.parent / "moved")
    assert temporal_jax.load(run_copy).step == 4


def test_corrupt_checkpoint_is_retrained(run_copy, finished_run, videos, caplog):
    corrupt_checkpoint(run_copy, 6)
    train_run(run_copy, videos)
    assert "Checkpoint 6 is corrupt" in caplog.text
    assert list_checkpoints(run_copy) == ["4", "6", "6.damaged"]
    assert_runs_equal(run_copy, finished_run)


def test_corrupt_older_checkpoint_is_ignored(run_copy, videos):
    corrupt_checkpoint(run_copy, 4)
    train_run(run_copy, videos, train__steps=7)
    assert list_checkpoints(run_copy) == ["6", "7"]


def test_entirely_corrupt_run_is_unchanged(run_copy, videos):
    for step in (4, 6):
        corrupt_checkpoint(run_copy, step)
    with pytest.raises(CorruptCheckpointError):
        train_run(run_copy, videos)
    assert list_checkpoints(run_copy) == ["4", "6"]


def test_storage_error_renames_no_checkpoint(run_copy, videos, monkeypatch):
    def raise_connection_reset(*_, **__):
        raise ConnectionResetError

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", raise_connection_reset)
    with pytest.raises(UserError, match=r"Cannot read the checkpoint '.*/6'"):
        train_run(run_copy, videos, train__steps=8)
    assert list_checkpoints(run_copy) == ["4", "6"]
