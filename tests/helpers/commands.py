"""Runs `temporal-jax` in a process with the one-layer backbone, and without XLA optimization."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import jax

from temporal_jax import tasks
from temporal_jax.cli.main import main
from temporal_jax.config import migration
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.training.restore import restore_checkpoint
from temporal_jax.training.trainer import create_task_step
from tests.helpers import small_configs

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", __spec__.name]
# Every kind of state: Adam's moments, both teachers and a bank.
_OVERRIDES = {"encoder__name": "one_layer", "cep__bank": "static", "cep__target": "lagged"}


def create_pretrain_arguments(data, run, **overrides):
    flags = small_configs.create_flags(**_OVERRIDES | overrides)
    return ["pretrain", "--config=cep_small", f"--data={data}", f"--workdir={run}", *flags]


def start_process(arguments, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
    return subprocess.Popen(list(map(str, arguments)), cwd=ROOT, env=environment, **pipes)


def wait_for_exit(process, expected_status=0, timeout=300):
    """Returns the standard output and standard error of `process`."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == expected_status, err
    return out, err


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def read_metrics(run):
    file = run / "metrics.jsonl"
    lines = file.read_text().splitlines(keepends=True) if file.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def restore_final_state(run):
    directory = RunDirectory(run)
    step = directory.find_latest_step()
    stored = directory.checkpoints.read_metadata(step).config
    config, metadata = migration.read_stored_config(stored), migration.read_task_metadata(stored)
    shapes = jax.eval_shape(create_task_step(tasks.create_task(config, metadata)).init_state)
    return restore_checkpoint(directory, step, shapes).state


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    sys.exit(main())
