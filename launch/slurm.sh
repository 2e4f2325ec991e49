#!/usr/bin/env bash
# Runs a command as one process per node of a Slurm job. Each process uses all of its node's GPUs.
#
#   sbatch --nodes=4 --gpus-per-node=8 --cpus-per-task=64 --time=12:00:00 \
#       launch/slurm.sh temporal-jax pretrain --config=cep --data=STORE --workdir=RUN
#
# The job saves a checkpoint and is requeued on preemption, and five minutes before its time limit.
# Slurm also requeues it after a node failure. It is not requeued after an error or `scancel`.
#
#SBATCH --job-name=temporal-jax
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -euo pipefail
if [ $# -eq 0 ] || [ -z "${SLURM_JOB_ID:-}" ]; then
    echo "usage: sbatch --nodes=N [OPTIONS] launch/slurm.sh temporal-jax pretrain ARGUMENTS..." >&2
    exit 1
fi
if [ "${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}" != "$SLURM_JOB_NUM_NODES" ]; then
    echo "The job has $SLURM_NTASKS tasks on $SLURM_JOB_NUM_NODES nodes, but $0 runs one task" \
        "per node. Remove --ntasks and --ntasks-per-node, and use --gpus-per-node." >&2
    exit 1
fi

# An explicit coordinator disables JAX's Slurm detection, which gives each process only one GPU.
hostnames=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
export TEMPORAL_JAX_HOSTS=$SLURM_JOB_NUM_NODES
export TEMPORAL_JAX_COORDINATOR=${hostnames%%$'\n'*}:$((20000 + SLURM_JOB_ID % 10000))
# sbatch exports the submitter's environment, in which this variable would restrict the GPUs.
unset JAX_LOCAL_DEVICE_IDS
# Since Slurm 22.05, srun does not inherit --cpus-per-task from sbatch.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}

# The SLURM_JOB_ID of one task of a job array also identifies the whole array.
job_id=$SLURM_JOB_ID
if [ -n "${SLURM_ARRAY_JOB_ID:-}" ]; then job_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi

# Before Slurm 24.05, a preempted job that exits within the partition's GraceTime is recorded as
# FAILED and not requeued. A job that is no longer RUNNING was canceled, or requeued by Slurm.
should_requeue() {
    local job_info
    job_info=$(scontrol --oneliner show job "$job_id") || {
        "$is_near_time_limit"
        return
    }
    [[ $job_info == *" JobState=RUNNING "* ]] || return 1
    "$is_near_time_limit" || [[ $job_info == *" PreemptTime="[0-9]* ]]
}

is_near_time_limit=false
trap 'is_near_time_limit=true; scancel --signal=TERM "$job_id" || true' USR1
trap : TERM # The tasks also receive SIGTERM; wait for them to save a checkpoint.

# shellcheck disable=SC2016 # Each task expands its own SLURM_PROCID.
srun --kill-on-bad-exit=1 bash -c 'TEMPORAL_JAX_HOST=$SLURM_PROCID exec "$@"' task "$@" &
srun_pid=$!
while true; do # A trapped signal interrupts `wait`.
    exit_status=0
    wait "$srun_pid" || exit_status=$?
    kill -0 "$srun_pid" 2> /dev/null || break
done
if [ "$exit_status" -ne 0 ] && SLURM_TIME_FORMAT=standard should_requeue; then
    scontrol requeue "$job_id"
fi
exit "$exit_status"
