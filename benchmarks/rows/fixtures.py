"""Data sets, presets and commands for the rows that read videos."""

import json
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.context import BenchmarkContext
from benchmarks.harness import Timing, run_in_subprocess, time_command

_VIDEOS_PER_CLASS = {"small": 2, "medium": 5, "large": 32}


def get_preset_overrides(context: BenchmarkContext) -> dict[str, dict[str, Any]]:
    """Returns the presets to time, with the overrides that size them for the device."""
    shared = {"encoder.dtype": context.dtype, "train.validate_every": 0, "train.collapse_ratio": 0}
    if context.is_cpu:
        return {"cep_small": shared, "cep": shared | {"clip.size": 112, "train.batch_size": 2}}
    return {"cep": shared | {"train.batch_size": 16}}


def get_video_directory(context: BenchmarkContext, size: str) -> Path:
    if size not in context.video_directories:
        directory = context.video_directories[size] = context.workdir / size
        function, count = "benchmarks.api_calls:generate_videos", _VIDEOS_PER_CLASS[size]
        run_in_subprocess(function, directory=directory, count_per_class=count)
    return context.video_directories[size]


def read_decoded_sizes(directory: Path, config: Mapping[str, Any]) -> Mapping[str, tuple[int, int]]:
    function = "benchmarks.api_calls:read_decoded_sizes"
    return run_in_subprocess(function, directory=directory, clip=config["clip"])


def time_cli(*argv: object, overrides: Mapping[str, Any] | None = None, **environ: str) -> Timing:
    flags = [f"--config.{key}={value}" for key, value in (overrides or {}).items()]
    return time_command(Path(sys.executable).with_name("temporal-jax"), *argv, *flags, **environ)


def time_torch_command(context: BenchmarkContext, name: str, **arguments: Any) -> Timing:
    job = context.workdir / "job.pickle"
    job.write_bytes(pickle.dumps((name, arguments)))
    return time_command(sys.executable, "-m", "benchmarks.pytorch.commands", job)


def time_torch_pretrain(
    context: BenchmarkContext, preset: str, overrides: Mapping[str, Any]
) -> tuple[Timing, list[dict[str, float]]]:
    """Trains in PyTorch on the small data set. Returns the timing and the logged metrics."""
    config, path = context.create_config(preset, overrides), context.workdir / "metrics.jsonl"
    arguments, _ = context.write_weights(config, with_heads=True)
    sizes = read_decoded_sizes(get_video_directory(context, "small"), config)
    variant = context.fastest_variants.get(preset, "one call" if context.is_cpu else "compiled")
    arguments |= {"sizes": sizes, "variant": variant, "output_path": str(path)}
    return time_torch_command(context, "run_pretrain", **arguments), read_metrics(path)


def read_metrics(path: Path) -> list[dict[str, float]]:
    return list(map(json.loads, path.read_text().splitlines()))
