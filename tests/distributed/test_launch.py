"""The launch scripts, tested with stub gcloud and Slurm commands that run jobs locally."""

import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

LAUNCH_DIRECTORY = Path(__file__).parents[2] / "launch"
SHELL_METACHARACTER_ARGS = ["pretrain", '--data=it\'s $(touch x) `y` "a b" \\ &', "", "two\nlines"]
TIMEOUT_SECONDS = 60
TPU_COMMAND = [LAUNCH_DIRECTORY / "tpu_pod.sh", "--name=pod", "--zone=z"]
TPU_COMMAND += ["--type=v4-32", "--runtime=r"]
RECORD_ARGUMENTS = 'printf "%s\\0" "$@" > "$HOME/arguments"'
# Each poll consumes one line of the file `states`: the slice's state, then the node's.
GCLOUD_STUB = r"""
[ "$1" != alpha ] || shift
echo "$4" >> gcloud_calls
case "$3 $4 $6 $7" in
    "queued-resources describe --format"*)
        read -r slice_state node_state < states; sed -i 1d states
        echo "${slice_state:-ACTIVE}"; echo "${node_state:-READY}" > node_state ;;
    "tpu-vm describe"*) cat node_state ;;
    "tpu-vm scp"*) grep -qx READY node_state ;;
    *"--command=tar "*) ;;
    "tpu-vm ssh"*) command=${7#--command=}; sh -c "${command/%sleep 1/sleep 0.2}" ;;
esac
"""
SCONTROL_STUB = """
case "$*" in
    "show hostnames"*) printf 'a\\nb\\n' ;;
    *"show job"*) echo "JobId=7 $JOB_INFO Partition=p" ;;
    *) echo "$@" >> events ;;
esac
"""
SLURM_ENVIRONMENT = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NODELIST": "[a,b]",
    "SLURM_JOB_NUM_NODES": "2",
    "SLURM_CPUS_ON_NODE": "8",
    "JOB_INFO": "JobState=RUNNING",
}
PREEMPT_TIME = "PreemptTime=2026-01-01T00:00:00"
INTERRUPTIBLE_JOB = """
trap 'sleep 0.1; echo saved >> events; exit 143' TERM
echo $$ > pid.partial; mv pid.partial pid
for _ in $(seq 1200); do sleep 0.05; done
"""


def write_script(file, source):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/usr/bin/env bash\n{source}\n")
    file.chmod(0o755)


def start_script(command, home, **environment):
    environment = {"HOME": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}", **environment}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=home, env=environment, **pipes)


def wait_for_exit(process, expected_status=0):
    stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == expected_status, stderr
    return stdout, stderr


def read_lines(file):
    return file.read_text().splitlines() if file.exists() else []


def read_arguments(home):
    return (home / "arguments").read_text().split("\0")[:-1]


@pytest.fixture
def home(tmp_path):
    """A home directory whose `bin/` contains the stub commands."""
    stubs = {
        "git": "",
        "gcloud": GCLOUD_STUB,
        "scontrol": SCONTROL_STUB,
        "srun": 'shift; SLURM_PROCID=1 exec "$@"',
        "scancel": 'kill -TERM "$(cat pid)"',
    }
    for name, source in stubs.items():
        write_script(tmp_path / "bin" / name, source)
    return tmp_path


def get_printed_command(home, *arguments):
    stdout, _ = wait_for_exit(start_script([*TPU_COMMAND, "--print", *arguments], home))
    return shlex.split(stdout)


def run_tpu_job(home, states=(), exit_status=0):
    """Runs the `keep` action on a job that exits with `exit_status`, and returns the job's log."""
    (home / "states").write_text("".join(f"{state}\n" for state in states))
    job = f"{RECORD_ARGUMENTS}; echo $TEMPORAL_JAX_HOSTS; exit {exit_status}"
    write_script(home / "temporal-jax/.venv/bin/temporal-jax", job)
    command = [*TPU_COMMAND, "keep", *SHELL_METACHARACTER_ARGS]
    wait_for_exit(start_script(command, home, POLL_SECONDS="0.02"), exit_status)
    return read_lines(home / "temporal-jax/log")


def test_tpu_print_does_not_run_gcloud(home):
    assert get_printed_command(home, "keep", "pretrain").count("gcloud") == 4
    assert not (home / "gcloud_calls").exists()


def test_tpu_create_forwards_spot(home):
    assert "--spot" in get_printed_command(home, "--spot", "create")


def test_tpu_create_enables_autocheckpoint(home):
    command = get_printed_command(home, "create")
    assert command[:2] == ["gcloud", "alpha"]
    assert "--autocheckpoint-enabled" in command


def test_tpu_autocheckpoint_can_be_disabled(home):
    command = get_printed_command(home, "--no-autocheckpoint", "create")
    assert not {"alpha", "--autocheckpoint-enabled"} & set(command)


def test_tpu7x_is_rejected(home):
    _, stderr = wait_for_exit(start_script([*TPU_COMMAND, "--type=tpu7x-8", "create"], home), 1)
    assert "does not support TPU7x" in stderr


@pytest.mark.parametrize(("flags", "expected"), [([], "all"), (["--worker=2"], "2")])
def test_tpu_logs_selects_workers(home, flags, expected):
    assert f"--worker={expected}" in get_printed_command(home, *flags, "logs")


def test_tpu_job_detects_cluster(home):
    assert run_tpu_job(home) == ["auto"]


def test_tpu_job_receives_arguments_unchanged(home):
    run_tpu_job(home)
    assert read_arguments(home) == SHELL_METACHARACTER_ARGS


def test_tpu_job_restarts_after_preemption(home):
    assert len(run_tpu_job(home, ["ACTIVE", "SUSPENDING", "SUSPENDED", "PROVISIONING"])) == 2
    assert read_lines(home / "gcloud_calls").count("create") == 1


def test_tpu_maintenance_is_not_a_failure(home):
    assert len(run_tpu_job(home, ["ACTIVE REPAIRING"] * 4)) == 1


def test_tpu_job_stops_after_three_failures(home):
    assert len(run_tpu_job(home, exit_status=1)) == 3


def start_slurm_job(home, source, *arguments, **environment):
    write_script(home / "bin/job", source)
    command = [LAUNCH_DIRECTORY / "slurm.sh", "job", *arguments]
    return start_script(command, home, **SLURM_ENVIRONMENT | environment)


def wait_for_task_pid(home):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (home / "pid").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return int((home / "pid").read_text())


def test_slurm_task_receives_arguments_unchanged(home):
    wait_for_exit(start_slurm_job(home, RECORD_ARGUMENTS, *SHELL_METACHARACTER_ARGS))
    assert read_arguments(home) == SHELL_METACHARACTER_ARGS


def test_slurm_task_receives_explicit_coordinator(home):
    job = "echo $TEMPORAL_JAX_HOSTS $TEMPORAL_JAX_HOST $TEMPORAL_JAX_COORDINATOR"
    stdout, _ = wait_for_exit(start_slurm_job(home, job, TEMPORAL_JAX_HOSTS="auto"))
    assert stdout == "2 1 a:20007\n"


def test_slurm_task_does_not_inherit_device_ids(home):
    job = start_slurm_job(home, "echo ${JAX_LOCAL_DEVICE_IDS-unset}", JAX_LOCAL_DEVICE_IDS="0")
    assert wait_for_exit(job)[0] == "unset\n"


def test_slurm_rejects_several_tasks_per_node(home):
    _, stderr = wait_for_exit(start_slurm_job(home, "", SLURM_NTASKS="16"), 1)
    assert "16 tasks on 2 nodes" in stderr


@pytest.mark.parametrize(
    ("environment", "job_id"),
    [({}, "7"), ({"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}, "7_3")],
)
def test_slurm_requeues_before_time_limit(home, environment, job_id):
    job = start_slurm_job(home, INTERRUPTIBLE_JOB, **environment)
    wait_for_task_pid(home)
    job.send_signal(signal.SIGUSR1)
    wait_for_exit(job, 143)
    assert read_lines(home / "events") == ["saved", f"requeue {job_id}"]


def test_slurm_requeues_after_preemption(home):
    job = start_slurm_job(home, INTERRUPTIBLE_JOB, JOB_INFO=f"JobState=RUNNING {PREEMPT_TIME}")
    os.kill(wait_for_task_pid(home), signal.SIGTERM)
    wait_for_exit(job, 143)
    assert read_lines(home / "events") == ["saved", "requeue 7"]


@pytest.mark.parametrize(
    ("exit_status", "job_info"),
    [
        pytest.param(0, f"JobState=RUNNING {PREEMPT_TIME}", id="succeeded"),
        pytest.param(1, "JobState=RUNNING PreemptTime=None", id="failed"),
        pytest.param(143, f"JobState=COMPLETING {PREEMPT_TIME}", id="canceled"),
    ],
)
def test_slurm_does_not_requeue_finished_job(home, exit_status, job_info):
    wait_for_exit(start_slurm_job(home, f"exit {exit_status}", JOB_INFO=job_info), exit_status)
    assert read_lines(home / "events") == []
