"""Real training processes, which signals stop, and which connect over loopback."""

import os
import signal
import socket

import numpy as np
import pytest

from data_pipelines import loader, sources
from data_pipelines.clip_reader import ClipReader
from temporal_jax.cli.main import main
from temporal_jax.methods import Adjacent
from temporal_jax.storage.run_directory import RunDirectory
from tests.distributed.soak import run_soak_test
from tests.helpers import small_configs
from tests.helpers.commands import (
    COMMAND,
    create_pretrain_arguments,
    read_metrics,
    start_process,
    wait_for_exit,
    wait_until,
)

ENDLESS = {"train__steps": 10**6, "train__collapse_ratio": 0, "optimizer__schedule": "constant"}


def start_job(arguments, command=COMMAND, **environment):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    environment |= {"TEMPORAL_JAX_HOSTS": "2", "TEMPORAL_JAX_COORDINATOR": address}
    return [
        start_process([*command, *arguments], TEMPORAL_JAX_HOST=str(index), **environment)
        for index in range(2)
    ]


def test_shards_make_up_stream_from_any_position(videos):
    train = sources.open_dataset(videos).train
    reader = ClipReader(small_configs.create_config().clip, [Adjacent(1)])

    def read_clips(size, shard):
        return next(loader.stream_batches(train, reader, size, 0, position=12, shard=shard)).clips

    shards = [read_clips(4, loader.ShardSpec(index, 3, row_count=2)) for index in range(3)]
    blocks = [shard[rows] for rows in (slice(2), slice(2, 4)) for shard in shards]
    np.testing.assert_array_equal(np.concatenate(blocks), read_clips(12, loader.UNSHARDED))


@pytest.mark.slow
def test_killed_run_resumes_exactly(videos, tmp_path):
    run_soak_test(videos, tmp_path, kill_count=2, seed=0)
    assert sorted(os.listdir(tmp_path / "killed/checkpoints")) == ["55", "60"]


@pytest.mark.slow
def test_preempted_job_resumes_in_one_process(videos, tmp_path):
    run, reference = tmp_path / "run", tmp_path / "reference"
    overrides = ENDLESS | small_configs.SGD | {"train__checkpoint_every": 10**6}
    primary, secondary = start_job(create_pretrain_arguments(videos, run, **overrides))
    wait_until(lambda: read_metrics(run), primary)
    secondary.send_signal(signal.SIGTERM)
    assert "Stopped by SIGTERM" in wait_for_exit(primary, 143)[1]
    out, err = wait_for_exit(secondary, 143)
    assert not out and "Training" not in err
    (step,) = RunDirectory(run).list_steps()

    overrides["train__steps"] = step + 3
    assert main(create_pretrain_arguments(videos, run, **overrides, data__workers=1)) == 0
    assert main(create_pretrain_arguments(videos, reference, **overrides)) == 0
    actual, expected = ([row["loss"] for row in read_metrics(r)] for r in (run, reference))
    assert actual == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_failed_last_save_fails_every_process(videos, tmp_path):
    # The limit admits the logs and the run's other files, but not these wide layers.
    command = ["bash", "-c", 'ulimit -f 200; exec "$@"', "bash", *COMMAND]
    arguments = create_pretrain_arguments(videos, tmp_path, train__steps=2, cep__hidden_size=4096)
    primary, secondary = start_job(arguments, command, JAX_ENABLE_COMPILATION_CACHE="false")
    try:
        assert "Cannot write a checkpoint" in wait_for_exit(primary, 1)[1]
        secondary.communicate(timeout=120)
    finally:
        secondary.kill()
    assert secondary.returncode != 0


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("lost_index", [0, 1])
def test_lost_process_ends_job(lost_index, signal_number, videos, tmp_path):
    # Only SIGSTOP needs the timeout to expire. A short one can also expire on a busy machine.
    timeout = "6" if signal_number == signal.SIGSTOP else "60"
    arguments = create_pretrain_arguments(videos, tmp_path, **ENDLESS)
    processes = start_job(arguments, TEMPORAL_JAX_HOST_TIMEOUT=timeout)
    survivor = processes[1 - lost_index]
    try:
        wait_until(RunDirectory(tmp_path).list_steps, processes[0])
        processes[lost_index].send_signal(signal_number)
        survivor.communicate(timeout=120)
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert survivor.returncode not in (0, -signal.SIGKILL)
    assert RunDirectory(tmp_path).list_steps()
