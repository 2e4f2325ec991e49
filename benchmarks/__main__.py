"""Benchmarks temporal-jax against PyTorch, at sizes chosen for the device. Linux only.

    python -m benchmarks [ROW ...] [--small=VIDEOS] [--large=VIDEOS]

Each line gives the median seconds, their range, the ratio to temporal-jax, and the peak memory. The
exit status is nonzero if the implementations' results differ.
"""

import argparse
import signal
import sys
from pathlib import Path

from benchmarks.context import open_context
from benchmarks.rows import commands, compute, training

# In order of importance, in case of a timeout.
_ROWS = {
    "step": compute.benchmark_step,
    "training": training.benchmark_throughput,
    "layers": compute.benchmark_layers,
    "start": training.benchmark_startup,
    "commands": commands.benchmark_commands,
    "backbones": compute.benchmark_backbones,
}
_GPU_TIMEOUT_MINUTES = 9


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(_ROWS)} (default: all)")
    parser.add_argument("--small", type=Path, help="about ten labeled videos (default: generated)")
    parser.add_argument("--large", type=Path, help="hundreds of videos (default: generated)")
    parser.add_argument("--backbones", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--rounds", type=int, default=7)
    default = f"{_GPU_TIMEOUT_MINUTES}, or 0 on a CPU"
    parser.add_argument("--minutes", type=int, help=f"timeout; 0 disables it (default: {default})")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(_ROWS):
        parser.error(f"unknown rows: {', '.join(unknown)}")

    videos = {k: path.absolute() for k in ("small", "large") if (path := vars(options)[k])}
    with open_context(videos, options.backbones, options.rounds) as context:
        remaining = options.rows or list(_ROWS)
        message = "\nTimed out. To run the remaining rows: python -m benchmarks"
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(" ".join([message, *remaining])))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Cleans up the workers.
        minutes = 0 if context.is_cpu else _GPU_TIMEOUT_MINUTES
        signal.alarm(60 * (minutes if options.minutes is None else options.minutes))
        while remaining:
            _ROWS[remaining[0]](context)
            remaining.pop(0)


if __name__ == "__main__":
    main()
