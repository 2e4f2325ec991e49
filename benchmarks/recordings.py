"""Benchmarks windowed `embed` on a long recording, with random weights. Linux only.

    python -m benchmarks.recordings compare [--size=640x360] [--minutes=60]
    python -m benchmarks.recordings scaling [--size=128x96] [--minutes=60]

`compare` times the command, the Python call, and PyTorch with each decoder that loads. torchcodec
needs FFmpeg's shared libraries. `scaling` times the command on a recording, and on one that is ten
times as long. Each line gives the seconds, the ratio to the first line, and the peak memory of the
largest process. The exit status is nonzero if the results differ.
"""

import argparse
import os
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.context import TEMPORAL_JAX, BenchmarkContext, check_agreement, open_context
from benchmarks.harness import Timing, run_in_subprocess
from benchmarks.rows import fixtures

_DEFAULT_SIZES = {"compare": "640x360", "scaling": "128x96"}
_SCALING_FACTOR = 10
# The decoders scale frames differently.
_TOLERANCE = 0.05


class _RecordingBenchmark:
    def __init__(self, context: BenchmarkContext, options: argparse.Namespace) -> None:
        self._context, self._options = context, options
        self._config = context.create_config(options.preset, {})
        self._weights = context.workdir / "model.safetensors"
        self._windows = {"window": options.window, "hop": options.hop or options.window}
        self._size = options.size or _DEFAULT_SIZES[options.row]
        function = "benchmarks.api_calls:export_random_model"
        run_in_subprocess(function, preset=options.preset, dtype=context.dtype, out=self._weights)
        self._minute = self._get_recording(1)
        self._time_command(self._minute)  # Fills the compilation cache.

    def compare_implementations(self) -> None:
        path = self._options.recording or self._get_recording(self._options.minutes)
        commands = {f"{TEMPORAL_JAX}, command": self._time_command(path)}
        arguments = {"run": self._weights, **self._windows}
        function = "benchmarks.api_calls:time_window_embedding"
        call = run_in_subprocess(function, **arguments, warmup_path=self._minute, path=path)
        calls = {f"{TEMPORAL_JAX}, Python": call}
        for decoder in filter_decoders(self._options.decoders):
            name = f"PyTorch with {decoder}"
            commands[f"{name}, command"], calls[f"{name}, Python"] = self._time_torch(path, decoder)
        self._print_commands(path.name, commands)
        self._context.print_timings("The same, without imports or compilation", calls)
        check_agreement(commands | calls, {"start": 1e-6, "embeddings": _TOLERANCE})

    def measure_scaling(self) -> None:
        minute_counts = self._options.minutes, _SCALING_FACTOR * self._options.minutes
        timings = {
            f"{n} minutes": self._time_command(self._get_recording(n)) for n in minute_counts
        }
        self._print_commands(self._size, timings)
        short, long = timings.values()
        print(f"  Peak memory grows by {long.peak_bytes / short.peak_bytes - 1:.1%}.")

    def _print_commands(self, name: str, timings: Mapping[str, Timing]) -> None:
        settings = ", ".join(f"{key}={value:g}" for key, value in self._windows.items())
        title = f"embed with {self._options.preset} and {settings}, on {name}"
        self._context.print_timings(title, timings, cpu_seconds=True)

    def _get_recording(self, minute_count: int) -> Path:
        source, directory = self._options.source, self._options.directory or self._context.workdir
        path = (
            directory / f"{source.stem if source else 'generated'}-{self._size}-{minute_count}.mp4"
        )
        if not path.exists():
            directory.mkdir(parents=True, exist_ok=True)
            arguments: dict[str, Any] = {"path": path.with_suffix(".partial.mp4")}
            if minute_count == 1:
                size = tuple(map(int, self._size.split("x")))
                name, arguments = "encode_minute", arguments | {"size": size, "source": source}
            else:
                arguments |= {"minute_path": self._minute, "minute_count": minute_count}
                name = "repeat_minute"
            run_in_subprocess(f"benchmarks.recording_files:{name}", **arguments)
            arguments["path"].rename(path)
        return path

    def _time_command(self, path: Path) -> Timing:
        out = self._context.workdir / "jax.npz"
        flags = [f"--{key}={value}" for key, value in self._windows.items()]
        timing = fixtures.time_cli("embed", self._weights, path, f"--out={out}", *flags)
        return timing._replace(outputs=[_read_outputs(out)])

    def _time_torch(self, path: Path, decoder: str) -> tuple[Timing, Timing]:
        """Returns the timings of one run's process and of its function call."""
        out = self._context.workdir / "torch.npz"
        (size,) = fixtures.read_decoded_sizes(path, self._config).values()
        arguments: dict[str, Any] = {"weights": str(self._weights), "config": self._config}
        arguments |= {"decoder": decoder}
        arguments |= {"path": str(path), "size": size, "output_path": str(out), **self._windows}
        (job := self._context.workdir / "job.pickle").write_bytes(pickle.dumps(arguments))
        timing = harness.time_command(sys.executable, "-m", "benchmarks.pytorch.windows", job)
        timing = timing._replace(outputs=[_read_outputs(out)])
        return timing, timing._replace(seconds=[float(np.load(out)["seconds"])])


def filter_decoders(names: Sequence[str]) -> Iterator[str]:
    for name in names:
        if error := run_in_subprocess("benchmarks.recordings:find_import_error", name=name):
            print(f"Skipping {name}: {error}", flush=True)
        else:
            yield name


def find_import_error(name: str) -> str | None:
    try:
        __import__(name)
    except (ImportError, OSError, RuntimeError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def _read_outputs(path: Path) -> Mapping[str, np.ndarray]:
    with np.load(path) as arrays:
        return {name: arrays[name] for name in ("start", "embeddings")}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.recordings",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("row", choices=list(_DEFAULT_SIZES))
    parser.add_argument("--size", metavar="WIDTHxHEIGHT", help="of the generated recording")
    parser.add_argument("--minutes", type=int, default=60, help="of the generated recording")
    parser.add_argument("--source", type=Path, help="a short video to repeat (default: generated)")
    parser.add_argument("--recording", type=Path, help="for `compare`, instead of generating one")
    parser.add_argument("--directory", type=Path, help="keeps generated recordings for reuse")
    parser.add_argument("--preset", default="cep_small")
    parser.add_argument("--window", type=float, default=2.0, metavar="SECONDS")
    parser.add_argument("--hop", type=float, metavar="SECONDS", help="default: --window")
    parser.add_argument("--decoders", nargs="*", default=["decord", "torchcodec"], metavar="NAME")
    options = parser.parse_args()
    if options.recording and options.row != "compare":
        parser.error("--recording applies only to compare")

    with open_context() as context:
        os.environ["XDG_CACHE_HOME"] = str(context.workdir / "cache")  # Digests start uncached.
        benchmark = _RecordingBenchmark(context, options)
        if options.row == "compare":
            benchmark.compare_implementations()
        else:
            benchmark.measure_scaling()


if __name__ == "__main__":
    main()
