"""Joining a job, with `jax.distributed.initialize` replaced so that nothing connects."""

import os
import re

import jax
import pytest

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.runtime.distributed import initialize_distributed

ONE_TASK_PER_NODE = {
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_GPUS_ON_NODE": "4",
}


@pytest.fixture(autouse=True)
def initialize_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: calls.append(options))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    for name in [name for name in os.environ if name.startswith(("SLURM_", "JAX_LOCAL_"))]:
        monkeypatch.delenv(name)
    return calls


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"HOSTS": "2"}, "TEMPORAL_JAX_HOST (from 0)"),
        ({"HOSTS": "auto", "HOST_TIMEOUT": "1m"}, "whole seconds"),
    ],
)
def test_invalid_variable_raises_before_connecting(
    variables, message, initialize_calls, monkeypatch
):
    for name, value in variables.items():
        monkeypatch.setenv(f"TEMPORAL_JAX_{name}", value)
    with pytest.raises(UserError, match=re.escape(message)):
        temporal_jax.load("absent")
    assert not initialize_calls


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        pytest.param(ONE_TASK_PER_NODE, [0, 1, 2, 3], id="task_per_node"),
        pytest.param(ONE_TASK_PER_NODE | {"SLURM_STEP_NUM_TASKS": "8"}, None, id="task_per_gpu"),
        pytest.param(ONE_TASK_PER_NODE | {"JAX_LOCAL_DEVICE_IDS": "1"}, None, id="explicit_ids"),
        pytest.param(ONE_TASK_PER_NODE | {"SLURM_GPUS_ON_NODE": "0"}, None, id="no_gpus"),
        pytest.param({}, None, id="no_slurm"),
    ],
)
def test_only_sole_slurm_task_gets_all_gpus(variables, expected, initialize_calls, monkeypatch):
    for name, value in (variables | {"TEMPORAL_JAX_HOSTS": "auto"}).items():
        monkeypatch.setenv(name, value)
    initialize_distributed()
    assert [options["local_device_ids"] for options in initialize_calls] == [expected]
