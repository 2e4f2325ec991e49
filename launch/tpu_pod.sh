#!/usr/bin/env bash
# Runs temporal-jax on every worker of a Cloud TPU slice, through gcloud and the Cloud TPU API.
# shellcheck disable=SC2016 # Single-quoted variables are expanded on the workers.
set -euo pipefail

exit_with_usage() {
    cat >&2 << 'END'
usage: launch/tpu_pod.sh --name=NAME --zone=ZONE [OPTIONS] ACTION [TEMPORAL-JAX ARGUMENTS...]

  create       Queue a request for the slice. Requires --type and --runtime.
  install      Copy this checkout's last commit to every worker, and install it.
  run ARGS     Start `temporal-jax ARGS` on every worker, and return.
  keep ARGS    Create, install and run; repeat after each preemption until the command succeeds.
  logs         Follow the log of process 0 and the errors of the other processes.
  stop         Make the command save a checkpoint and exit. Stop any `keep` first.
  delete       Delete the slice.

  --type=TYPE --runtime=VERSION   Such as v5litepod-32 and v2-alpha-tpuv5-lite. The Cloud TPU API
                                  does not support TPU7x and later versions
  --project=PROJECT               Default: gcloud's project
  --spot                          Use preemptible Spot VMs
  --no-autocheckpoint             Do not request SIGTERM before maintenance, which needs gcloud alpha
  --worker=N                      Make `logs` follow only this worker
  --print                         Print the gcloud commands instead of running them
END
    exit 1
}

name='' zone='' accelerator_type='' runtime_version='' is_dry_run=false use_autocheckpoint=true
project_flags=() spot_flags=()
# Only process 0 logs progress. The TPU runtime assigns process indices, so it can be on any worker.
log_worker=all
while [[ ${1:-} == --* ]]; do
    case $1 in
        --name=*) name=${1#*=} ;;
        --zone=*) zone=${1#*=} ;;
        --type=*) accelerator_type=${1#*=} ;;
        --runtime=*) runtime_version=${1#*=} ;;
        --worker=*) log_worker=${1#*=} ;;
        --project=*) project_flags=("$1") ;;
        --spot) spot_flags=(--spot) ;;
        --no-autocheckpoint) use_autocheckpoint=false ;;
        --print) is_dry_run=true ;;
        *) exit_with_usage ;;
    esac
    shift
done
[[ $name =~ ^[a-z][a-z0-9-]*$ && -n $zone && $# -gt 0 ]] || exit_with_usage
if [[ $accelerator_type =~ ^(v|tpu|TPU)([0-9]+) ]] && [ "${BASH_REMATCH[2]}" -ge 7 ]; then
    echo "--type=$accelerator_type: the Cloud TPU API does not support TPU7x and later versions." \
        "Create the slice with Compute Engine or GKE, and run temporal-jax on every worker with" \
        "TEMPORAL_JAX_HOSTS=auto." >&2
    exit 1
fi
action=$1
shift
checkout_directory=$(cd "$(dirname "$0")/.." && pwd)
poll_seconds=${POLL_SECONDS:-60}
max_failure_count=3

# Prints its arguments so that a POSIX shell parses them back unchanged.
quote_arguments() {
    local argument quoted=() escaped_apostrophe="'\\''"
    for argument in "$@"; do
        [[ $argument =~ ^[A-Za-z0-9_./:=,@-]+$ ]] || argument="'${argument//\'/$escaped_apostrophe}'"
        quoted+=("$argument")
    done
    printf '%s\n' "${quoted[*]}"
}

run_or_print() { if $is_dry_run; then quote_arguments "$@"; else "$@"; fi; }

run_gcloud() { run_or_print gcloud "$@" "--zone=$zone" ${project_flags[@]+"${project_flags[@]}"}; }

run_on_worker() { run_gcloud compute tpus tpu-vm ssh "$name" "--worker=$1" "--command=$2"; }

create_slice() {
    [[ -n $accelerator_type && -n $runtime_version ]] || exit_with_usage
    local arguments=(
        compute tpus queued-resources create "$name" "--node-id=$name"
        "--accelerator-type=$accelerator_type" "--runtime-version=$runtime_version"
        ${spot_flags[@]+"${spot_flags[@]}"}
    )
    # Without this flag, maintenance stops the workers without sending SIGTERM.
    if $use_autocheckpoint; then arguments=(alpha "${arguments[@]}" --autocheckpoint-enabled); fi
    run_gcloud "${arguments[@]}"
}

delete_slice() { run_gcloud compute tpus queued-resources delete "$name" --force --quiet; }

get_slice_state() {
    run_gcloud compute tpus queued-resources describe "$name" '--format=value(state.state)'
}

is_under_maintenance() {
    local node_state
    node_state=$(run_gcloud compute tpus tpu-vm describe "$name" '--format=value(state,health)') &&
        [[ $node_state =~ REPAIRING|RESTARTING|UNHEALTHY_MAINTENANCE ]]
}

install_package() {
    local archive=$checkout_directory/dist/temporal-jax.tar.gz
    { $is_dry_run || mkdir -p "$checkout_directory/dist"; } &&
        run_or_print git -C "$checkout_directory" archive --prefix=temporal-jax/ \
            "--output=$archive" HEAD &&
        run_gcloud compute tpus tpu-vm scp "$archive" "$name:" --worker=all &&
        run_on_worker all 'tar -xzf temporal-jax.tar.gz && cd temporal-jax &&
            python3 -m pip install --quiet --upgrade --target=.uv uv &&
            .uv/bin/uv venv --quiet --allow-existing &&
            .uv/bin/uv pip install --quiet --constraint=requirements.lock --editable ".[tpu]"'
}

# The job is detached from the SSH session. It locks the file `running`, and writes its exit status
# to the file `status`.
start_job() {
    [ $# -gt 0 ] || exit_with_usage
    local job='rm -f status; .venv/bin/temporal-jax "$@"; echo $? > status'
    run_on_worker all "cd temporal-jax || exit; TEMPORAL_JAX_HOSTS=auto setsid --fork \
flock --nonblock running $(quote_arguments sh -c "$job" job "$@") >> log 2>&1 < /dev/null; sleep 1"
}

# Prints nothing while the job is running or the worker is unreachable.
get_exit_status() {
    run_on_worker 0 'cd temporal-jax &&
        flock --nonblock running sh -c "cat status 2> /dev/null || echo unknown"' 2> /dev/null || true
}

supervise_job() {
    [[ $# -gt 0 && -n $accelerator_type && -n $runtime_version ]] || exit_with_usage
    if $is_dry_run; then
        create_slice && install_package && start_job "$@"
        return
    fi
    local is_started=false failure_count=0 state exit_status
    run_gcloud compute tpus queued-resources describe "$name" > /dev/null 2>&1 || create_slice
    while [ "$failure_count" -lt "$max_failure_count" ]; do
        state=$(get_slice_state) || state=''
        if [[ $state == SUSPENDED || $state == FAILED ]]; then
            echo "The slice is $state. Requesting a new one." >&2
            if [ "$state" = FAILED ]; then failure_count=$((failure_count + 1)); else failure_count=0; fi
            is_started=false
            delete_slice
            create_slice
        elif [ "$state" != ACTIVE ] || is_under_maintenance; then
            : # The workers are unavailable, which is not a failure of the command.
        elif $is_started; then
            exit_status=$(get_exit_status)
            [ "$exit_status" != 0 ] || return 0
            if [ -n "$exit_status" ]; then
                echo "The command exited with status $exit_status." >&2
                [ "$exit_status" = 143 ] || failure_count=$((failure_count + 1))
                is_started=false
            fi
        elif install_package && start_job "$@"; then
            is_started=true
        else
            failure_count=$((failure_count + 1))
        fi
        sleep "$poll_seconds"
    done
    echo "The command failed $failure_count times. The slice still exists: use the \`logs\` action" \
        "to find the cause, and \`delete\` to release it." >&2
    return 1
}

[[ $# -eq 0 || $action == run || $action == keep ]] || exit_with_usage
case $action in
    create) create_slice ;;
    install) install_package ;;
    delete) delete_slice ;;
    run) start_job "$@" ;;
    keep) supervise_job "$@" ;;
    logs) run_on_worker "$log_worker" 'tail -n 50 -F temporal-jax/log' ;;
    stop) run_on_worker all 'pkill -TERM -x temporal-jax' ;;
    *) exit_with_usage ;;
esac
