"""Rows for `embed`, `evaluate`, `finetune` and `prepare`, as commands and from Python."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.context import TEMPORAL_JAX, BenchmarkContext, check_agreement
from benchmarks.harness import Timing
from benchmarks.rows import fixtures
from benchmarks.rows.fixtures import get_video_directory, time_cli, time_torch_command

_CLIP_COUNT, _CROP_COUNT, _FINETUNE_STEPS = 10, 3, 20


def benchmark_commands(context: BenchmarkContext) -> None:
    """Times each command with a warm compilation cache, and the second call of its function."""
    for preset, overrides in fixtures.get_preset_overrides(context).items():
        run, data = context.workdir / f"run-{preset}", get_video_directory(context, "small")
        argv = f"--config={preset}", f"--data={data}", f"--workdir={run}"
        time_cli("pretrain", *argv, overrides=overrides | {"train.steps": 2})
        time_cli("export", run, f"--out={run}/model.safetensors")
        for size in ("small",) if context.is_cpu and preset == "cep" else ("small", "large"):
            _benchmark_dataset(context, preset, overrides, run, get_video_directory(context, size))


def _benchmark_dataset(
    context: BenchmarkContext, preset: str, overrides: Mapping[str, Any], run: Path, data: Path
) -> None:
    config, output_path = context.create_config(preset, overrides), context.workdir / "out"
    sizes = fixtures.read_decoded_sizes(data, config)
    counts = harness.run_in_subprocess("benchmarks.api_calls:count_work", run=run, directory=data)
    batch_size, title = config["train"]["batch_size"], f"with {preset}, on {len(sizes)} videos"

    def time_operation(name: str, argv: list, flags: Any = None, **arguments: Any) -> dict:
        arguments |= {"run": run, "data": data, "output_path": output_path}
        api_timing = _time_function(f"benchmarks.api_calls:create_{name}_workload", arguments)
        shutil.rmtree(output_path, ignore_errors=True)
        cli_timing = time_cli(name, *argv, overrides=flags)
        return {f"{TEMPORAL_JAX}, command": cli_timing, f"{TEMPORAL_JAX}, Python": api_timing}

    arguments: dict[str, Any] = {"weights": f"{run}/model.safetensors", "config": config}
    arguments |= {"sizes": sizes, "output_path": f"{run}/torch.npz"}
    timings = time_operation("embed", [run, data, f"--out={run}/jax.npz"])
    timings["PyTorch with decord, command"] = time_torch_command(context, "run_embed", **arguments)
    function = "benchmarks.pytorch.workloads:create_embed_workload"
    timings["PyTorch with decord, Python"] = _time_function(function, arguments)
    context.print_timings(f"embed {title}", timings, len(sizes) * _CLIP_COUNT * counts["clip"])
    embeddings = {name: np.load(run / f"{name}.npz")["embeddings"] for name in ("jax", "torch")}
    outputs = {name: Timing([], 0, [{"embedding": row}]) for name, row in embeddings.items()}
    # The two decoders scale frames differently, and may select adjacent frames.
    check_agreement(outputs, {"embedding": 0.2})

    clip_count = 2 * _CLIP_COUNT * (counts["train"] + counts["test"])
    timings = time_operation("evaluate", [run, f"--data={data}"])
    context.print_timings(f"evaluate {title}", timings, clip_count * counts["clip"])

    finetune_overrides = {**overrides, "train.steps": _FINETUNE_STEPS}
    argv = [run, f"--data={data}", f"--workdir={output_path}", "--config=finetune_small"]
    clip_count = 3 * _FINETUNE_STEPS * batch_size + _CLIP_COUNT * _CROP_COUNT * counts["test"]
    timings = time_operation("finetune", argv, finetune_overrides, overrides=finetune_overrides)
    finetune_title = f"finetune {title}: {_FINETUNE_STEPS} steps, and the test"
    context.print_timings(finetune_title, timings, clip_count * counts["clip"])

    argv = [data, f"--out={output_path}", f"--config={preset}"]
    timings = time_operation("prepare", argv, overrides, config=preset, overrides=overrides)
    context.print_timings(f"prepare {title}", timings)


def _time_function(function: str, arguments: Mapping[str, Any]) -> Timing:
    return harness.time_implementations({function: (function, arguments)}, 1)[function]
