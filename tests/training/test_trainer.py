"""Whole runs on video files: their logs, failures and signals."""

import errno
import json
import os
import shutil
import signal
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import temporal_jax
from data_pipelines import lock
from data_pipelines.errors import UserError
from temporal_jax import tasks
from temporal_jax.cli.hints import HintFormatter
from temporal_jax.cli.main import main
from temporal_jax.runtime.compilation import run_unoptimized
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.training import prefetch
from temporal_jax.training.collapse import TrainingError
from temporal_jax.training.replication import ReplicatedStep
from temporal_jax.training.train_step import TrainStep
from temporal_jax.training.trainer import create_task_step
from tests.helpers.commands import create_pretrain_arguments, read_metrics, restore_final_state
from tests.helpers.faults import patch_train_step
from tests.helpers.small_configs import assert_trees_equal
from tests.training.runs import TIMING_KEYS, assert_runs_equal, train_run


def test_each_step_logs_loss_terms(finished_run):
    rows = read_metrics(finished_run)
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    names = {"loss", "loss_prediction", "loss_cycle", "loss_instance", "pretext_accuracy"}
    assert rows[0].keys() >= names | {"embedding_spread", "effective_rank"} | TIMING_KEYS


def test_validation_follows_its_interval(finished_run):
    assert [row["step"] for row in read_metrics(finished_run) if "knn_top1" in row] == [3, 6]


def test_tensorboard_has_logged_metrics(finished_run):
    rows = read_metrics(finished_run)
    events = EventAccumulator(str(finished_run / "tensorboard")).Reload()
    assert set(events.Tags()["scalars"]) == rows[-1].keys() - {"step", "time"}
    losses = [event.value for event in events.Scalars("loss")]
    assert losses == pytest.approx([row["loss"] for row in rows])


def test_model_has_final_encoder(finished_run):
    expected = restore_final_state(finished_run).weights.variables("encoder")
    assert_trees_equal(temporal_jax.load(finished_run).variables, expected)


def test_untrained_baseline_equals_initial_state(finished_run):
    model = temporal_jax.load(finished_run)
    step = create_task_step(tasks.create_model_task(model))
    expected = run_unoptimized(TrainStep.init_state, step, None).weights.variables("encoder")
    assert_trees_equal(model.create_initial_variables(), expected)


def test_callbacks_receive_logged_metrics(videos, tmp_path):
    calls = []
    callbacks = [
        lambda _, metrics: metrics.clear(),
        lambda step, metrics: calls.append({"step": step, **metrics}),
    ]
    train_run(tmp_path, videos, callbacks, train__log_every=3, train__checkpoint_every=4)
    assert [call["step"] for call in calls] == [3, 4, 6]
    assert calls == [
        {key: row[key] for key in row.keys() - {"time"}} for row in read_metrics(tmp_path)
    ]


def test_run_resumes_exactly_after_callback_raises(finished_run, videos, tmp_path):
    def raise_at_checkpoint(step, _):
        if step == 4:
            raise OSError("callback failed")

    with pytest.raises(OSError, match=r"^callback failed$"):
        train_run(tmp_path, videos, [raise_at_checkpoint])
    assert RunDirectory(tmp_path).list_steps() == [2, 4]
    train_run(tmp_path, videos)
    assert_runs_equal(tmp_path, finished_run)


def test_run_resumes_exactly_after_sigterm(finished_run, videos, tmp_path, monkeypatch):
    def send_sigterm(state):
        signal.raise_signal(signal.SIGTERM)
        return state

    previous_handler = signal.getsignal(signal.SIGTERM)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch_train_step(patch, 3, send_sigterm)
        train_run(tmp_path, videos)
    assert RunDirectory(tmp_path).list_steps() == [2, 3]
    assert signal.getsignal(signal.SIGTERM) == previous_handler
    train_run(tmp_path, videos)
    assert_runs_equal(tmp_path, finished_run)


def test_divergence_retains_last_finite_checkpoint(videos, tmp_path, monkeypatch):
    def inject_nan(state):
        return state._replace(weights=jax.tree.map(lambda x: x * np.nan, state.weights))

    patch_train_step(monkeypatch, 4, inject_nan)
    with pytest.raises(TrainingError, match=r"step 4: loss is nan.*checkpoint at step 2"):
        train_run(tmp_path, videos)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(restore_final_state(tmp_path)))


def test_non_finite_state_is_not_saved(videos, tmp_path, monkeypatch):
    def inject_infinity(state):
        """Training does not read the running statistics, so the loss stays finite."""
        statistics = jax.tree.map(lambda x: x + np.inf, state.weights.batch_stats)
        return state._replace(weights=state.weights._replace(batch_stats=statistics))

    patch_train_step(monkeypatch, 4, inject_infinity)
    with pytest.raises(TrainingError, match=r"weights are non-finite.*checkpoint at step 2"):
        train_run(tmp_path, videos)


def test_collapsed_state_is_not_saved(videos, tmp_path, monkeypatch):
    def collapse_head(state):
        state.weights.params["head"]["out"]["kernel"] *= 0
        state.weights.params["head"]["out"]["bias"] += 1e3
        return state

    patch_train_step(monkeypatch, 3, collapse_head)
    with pytest.raises(TrainingError, match=r"collapsed by step 6.*checkpoint at step 2"):
        train_run(tmp_path, videos)


@pytest.mark.parametrize("step_count", [pytest.param(7, id="last_save"), 20])
def test_failed_save_fails_command(step_count, run_copy, videos, monkeypatch, capsys):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "finalize", raise_disk_full)
    assert main(create_pretrain_arguments(videos, run_copy, train__steps=step_count)) == 1
    message = "No space left on device. The run resumes from its checkpoint at step 6"
    assert message in capsys.readouterr().err
    assert sorted(os.listdir(run_copy / "checkpoints")) == ["4", "6"]


def test_metrics_read_error_names_operation_and_path(run_copy, videos):
    (run_copy / "metrics.jsonl").unlink()
    (run_copy / "metrics.jsonl").mkdir()
    with pytest.raises(UserError, match=r"Cannot read '.*metrics\.jsonl': Is a directory"):
        train_run(run_copy, videos, train__steps=7)


def test_locked_run_directory_rejects_second_job(run_copy, videos):
    with (
        lock.acquire_lock(RunDirectory(run_copy).path),
        pytest.raises(UserError, match="Another job is training"),
    ):
        train_run(run_copy, videos, train__steps=9)
    assert len(read_metrics(run_copy)) == 6


def copy_with_unreadable_videos(videos, directory, count):
    shutil.copytree(videos / "train", directory)
    for index in range(count):
        (directory / f"empty{index}.mp4").touch()
    return directory


def test_unreadable_video_is_listed(videos, tmp_path):
    data = copy_with_unreadable_videos(videos, tmp_path / "data", 1)
    assert train_run(tmp_path / "run", data).step == 6
    (line,) = (tmp_path / "run/unreadable.jsonl").read_text().splitlines()
    assert json.loads(line)["path"] == str(data / "empty0.mp4")


def test_max_unreadable_limits_skipped_videos(videos, tmp_path):
    data = copy_with_unreadable_videos(videos, tmp_path / "data", 5)
    with pytest.raises(UserError, match="of 23 videos are unreadable"):
        train_run(tmp_path / "run", data)
    assert train_run(tmp_path / "run", data, data__max_unreadable=0.5).step == 6


@pytest.mark.slow
def test_input_bound_run_suggests_prepare_once(videos, tmp_path, monkeypatch, caplog):
    shard_batch = ReplicatedStep.shard_batch
    monkeypatch.setattr(prefetch, "_WAIT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(
        ReplicatedStep, "shard_batch", lambda *arguments: time.sleep(0.5) or shard_batch(*arguments)
    )
    train_run(tmp_path, videos, train__steps=12, data__cache_gb=0)
    (record,) = (record for record in caplog.records if "waits for data" in record.message)
    assert f"temporal-jax prepare {videos} --out=STORE" in HintFormatter().format(record)


@pytest.fixture(scope="module")
def profiled_run(tmp_path_factory, videos):
    train_run(workdir := tmp_path_factory.mktemp("profiled"), videos, train__profile_steps=3)
    return workdir


@pytest.mark.slow
def test_profile_covers_requested_steps(profiled_run):
    (file,) = profiled_run.glob("profile/**/*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(file)).planes
    names = [event.name for plane in planes for line in plane.lines for event in line.events]
    assert sum(name.endswith(f" {ReplicatedStep.run_steps.__name__}") for name in names) == 3


@pytest.mark.slow
def test_profiling_does_not_change_run(profiled_run, finished_run):
    assert_runs_equal(profiled_run, finished_run)
    assert "profile_steps" not in (profiled_run / "run.json").read_text()


def test_profiling_is_off_by_default(finished_run):
    assert not (finished_run / "profile").exists()
