#!/usr/bin/env bash
# Runs a command as several JAX processes on this machine's CPU, connected over loopback.
set -euo pipefail
if [ $# -lt 3 ] || ! [[ $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 PROCESS_COUNT DEVICES_PER_PROCESS temporal-jax pretrain ARGUMENTS..." >&2
    exit 1
fi
# Run in /, because pyenv's python3 fails if the version in .python-version is not installed.
port=$(cd / && python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export TEMPORAL_JAX_HOSTS=$1 TEMPORAL_JAX_COORDINATOR=127.0.0.1:$port
shift

pids=()
for ((process_index = 0; process_index < TEMPORAL_JAX_HOSTS; process_index++)); do
    TEMPORAL_JAX_HOST=$process_index "$(dirname "$0")/virtual_devices.sh" "$@" &
    pids+=($!)
done
trap 'kill -TERM "${pids[@]}" 2> /dev/null || true' TERM INT

first_error_status=0
for pid in "${pids[@]}"; do
    # A trapped signal interrupts `wait` while the process is still saving its checkpoint.
    while true; do
        exit_status=0
        wait "$pid" || exit_status=$?
        kill -0 "$pid" 2> /dev/null || break
    done
    first_error_status=$((first_error_status ? first_error_status : exit_status))
done
exit "$first_error_status"
