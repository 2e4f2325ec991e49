#!/usr/bin/env bash
# Runs a command with several virtual CPU devices, to test data parallelism without accelerators.
set -euo pipefail
if [ $# -lt 2 ] || ! [[ $1 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 DEVICE_COUNT temporal-jax pretrain ARGUMENTS..." >&2
    exit 1
fi
export JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=$1
shift
exec "$@"
