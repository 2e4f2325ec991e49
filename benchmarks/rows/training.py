"""Rows for the throughput and the startup time of `pretrain`."""

import functools
import shutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from benchmarks import harness
from benchmarks.context import TEMPORAL_JAX, BenchmarkContext
from benchmarks.harness import Timing
from benchmarks.rows import fixtures
from benchmarks.rows.fixtures import time_cli

Metrics = Sequence[Mapping[str, float]]
_LOG_INTERVAL_COUNT = 5


def benchmark_throughput(context: BenchmarkContext) -> None:
    """Trains on the small data set without the cache, so that every triplet is decoded."""
    files, store = fixtures.get_video_directory(context, "small"), context.workdir / "store"
    for preset, size_overrides in fixtures.get_preset_overrides(context).items():
        # Longer than the two batches that each PyTorch worker prefetches.
        log_interval = (2 if context.is_cpu and preset == "cep" else 4) * harness.CORE_COUNT
        overrides = size_overrides | {
            "data.cache_gb": 0,
            "train.log_every": log_interval,
            "train.steps": log_interval * (_LOG_INTERVAL_COUNT + 1),
        }
        shutil.rmtree(store, ignore_errors=True)
        time_cli("prepare", files, f"--out={store}", f"--config={preset}", overrides=overrides)
        runs = {
            f"{TEMPORAL_JAX}, store": _time_pretrain(context, preset, store, overrides),
            f"{TEMPORAL_JAX}, files": _time_pretrain(context, preset, files, overrides),
            "PyTorch with decord, files": fixtures.time_torch_pretrain(context, preset, overrides),
        }
        if not context.is_cpu:
            with_workers = overrides | {"data.workers": harness.CORE_COUNT // 2}
            name = f"{TEMPORAL_JAX}, store, workers"
            runs[name] = _time_pretrain(context, preset, store, with_workers)
        # The first interval includes compilation, and drains the prefetch buffers.
        timings = {
            name: Timing([1 / row["videos_per_second"] for row in metrics[1:]], timing.peak_bytes)
            for name, (timing, metrics) in runs.items()
        }
        context.print_timings(f"Training with {preset}, including loading: one triplet", timings)
        for name, (_, metrics) in runs.items():
            if waits := [row["data_wait_share"] for row in metrics[1:] if "data_wait_share" in row]:
                print(f"  {name}: waits for data {sum(waits) / len(waits):.0%} of the time.")


def benchmark_startup(context: BenchmarkContext) -> None:
    """Times from process start to the end of the first step, or to exit."""
    for argument in ("--help", "presets"):
        runs = [time_cli(argument) for _ in range(context.round_count)]
        timing = Timing([run.median for run in runs], runs[0].peak_bytes)
        context.print_timings(f"temporal-jax {argument}", {TEMPORAL_JAX: timing})
    files = fixtures.get_video_directory(context, "small")
    for preset, size_overrides in fixtures.get_preset_overrides(context).items():
        cache: Any = {"JAX_COMPILATION_CACHE_DIR": f"{context.workdir}/cold-{preset}"}
        time_run: Callable = functools.partial(_time_pretrain, context, preset, files, **cache)
        one_step = size_overrides | {"train.steps": 1, "train.log_every": 1}
        results = {
            f"{TEMPORAL_JAX}, cold": time_run(one_step),
            f"{TEMPORAL_JAX}, warm": time_run(one_step),
            f"{TEMPORAL_JAX}, resuming": time_run(one_step | {"train.steps": 2}, resume=True),
            "PyTorch with decord": fixtures.time_torch_pretrain(context, preset, one_step),
        }
        timings = {
            name: Timing([metrics[-1]["time"] - timing.start_time], timing.peak_bytes)
            for name, (timing, metrics) in results.items()
        }
        context.print_timings(f"Time to the first step of {preset}", timings)


def _time_pretrain(
    context: BenchmarkContext,
    preset: str,
    data: object,
    overrides: Mapping[str, Any],
    resume: bool = False,
    **environment: str,
) -> tuple[Timing, Metrics]:
    run = context.workdir / "run"
    if not resume:
        shutil.rmtree(run, ignore_errors=True)
    argv = "pretrain", f"--config={preset}", f"--data={data}", f"--workdir={run}"
    timing = time_cli(*argv, overrides=overrides, **environment)
    return timing, fixtures.read_metrics(run / "metrics.jsonl")
