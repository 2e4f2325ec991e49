"""Benchmarks DINOv2-small and V-JEPA 2 against the transformers library. Linux only.

    python -m benchmarks.pretrained embed [--videos=DIRECTORY] [--count=N]
    python -m benchmarks.pretrained forward [--gradient]

`embed` downloads the models, and embeds the same frames of the same files: as a command, with a
warm compilation cache, and in steady state. torchcodec needs FFmpeg's shared libraries. `forward`
times the networks alone, with random weights, and needs no download or decoder. Each line gives the
seconds, the ratio to the first line, and the peak memory. The exit status is nonzero if the results
differ.
"""

import argparse
import pickle
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import harness
from benchmarks.context import TEMPORAL_JAX, BenchmarkContext, check_agreement, open_context
from benchmarks.harness import FunctionCall, Timing, run_in_subprocess
from benchmarks.recordings import filter_decoders
from benchmarks.rows import fixtures


class _Model(NamedTuple):
    """A model and its default clip. Each pair has the value for a CPU, then for an accelerator."""

    reference: str
    clip_shape: tuple[int, ...]
    video_counts: tuple[int, int]
    batch_sizes: tuple[int, int]


_MODELS = {
    "dinov2": _Model("hf://facebook/dinov2-small", (8, 224, 224, 3), (30, 192), (1, 32)),
    "vjepa2": _Model("hf://facebook/vjepa2-vitl-fpc64-256", (16, 256, 256, 3), (3, 192), (1, 8)),
}
# The decoders scale frames differently.
_EMBEDDING_TOLERANCE = 0.15
_BFLOAT16_TOLERANCE = 0.1


def benchmark_embedding(context: BenchmarkContext, name: str, options: argparse.Namespace) -> None:
    model, device_index = _MODELS[name], int(not context.is_cpu)
    size = "medium" if context.is_cpu else "large"
    job = run_in_subprocess(
        "benchmarks.api_calls:describe_published_model",
        reference=model.reference,
        directory=options.videos or fixtures.get_video_directory(context, size),
        video_count=options.count or model.video_counts[device_index],
    )
    paths, overrides = list(job["frame_indices"]), {"encoder.dtype": context.dtype}
    arguments = {"run": job["reference"], "overrides": overrides, "paths": paths}
    calls = {TEMPORAL_JAX: run_in_subprocess("benchmarks.api_calls:time_embedding", **arguments)}
    out = context.workdir / f"{name}.npz"
    command = fixtures.time_cli(
        "embed", job["reference"], *paths, f"--out={out}", overrides=overrides
    )
    commands = {TEMPORAL_JAX: command}
    job |= {"dtype": context.dtype, "batch_size": options.batch or model.batch_sizes[device_index]}
    variants: dict[str, dict[str, Any]] = {
        f"transformers with {decoder}": {"decoder": decoder}
        for decoder in filter_decoders(options.decoders)
    }
    if variants and context.is_cpu:
        label = list(variants)[-1]
        variants[f"{label} and oneDNN"] = variants[label] | {"use_onednn": True}
    for label, variant in variants.items():
        commands[label], calls[label] = _time_transformers(context, job | variant)
    title = f"embed with {model.reference}, on {len(paths)} clips of {job['clip_shape'][:3]}"
    context.print_timings(title, commands, cpu_seconds=True)
    context.print_timings(
        "The same, without imports, loading or compilation", calls, cpu_seconds=True
    )
    # Grid pooling appends features, which transformers does not compute.
    width = min(timing.outputs[0]["embeddings"].shape[1] for timing in calls.values())
    pooled = {
        label: timing._replace(outputs=[{"embeddings": timing.outputs[0]["embeddings"][:, :width]}])
        for label, timing in calls.items()
    }
    if len(pooled) > 1:
        check_agreement(pooled, {"embeddings": _EMBEDDING_TOLERANCE})


def benchmark_forward(context: BenchmarkContext, name: str, options: argparse.Namespace) -> None:
    model = _MODELS[name]
    shape = options.batch or model.batch_sizes[not context.is_cpu], *model.clip_shape
    arguments = {"name": name, "shape": shape, "dtype": context.dtype, "gradient": options.gradient}
    ours = "benchmarks.workloads:create_encoder_workload"
    theirs = "benchmarks.pytorch.pretrained:create_encoder_workload"
    implementations: dict[str, FunctionCall] = {
        TEMPORAL_JAX: (ours, arguments),
        "transformers": (theirs, arguments | {"compiled": False}),
    }
    if options.compile:
        implementations["transformers, compiled"] = theirs, arguments | {"compiled": True}
    if context.dtype != "float32":  # It does not use cuDNN's attention, so it checks that.
        implementations[f"{TEMPORAL_JAX}, float32"] = ours, arguments | {"dtype": "float32"}
    timings = harness.time_implementations(implementations, context.round_count)
    passes = "forward and backward" if options.gradient else "forward"
    context.print_timings(f"{name}, {passes}, on clips of {shape[:4]}", timings)
    if len(same_weights := {k: t for k, t in timings.items() if k.startswith(TEMPORAL_JAX)}) > 1:
        check_agreement(same_weights, {"output": _BFLOAT16_TOLERANCE})


def _time_transformers(context: BenchmarkContext, job: dict[str, Any]) -> tuple[Timing, Timing]:
    """Returns the timings of one run's process and of its loop over the videos."""
    out, job_file = context.workdir / "torch.npz", context.workdir / "job.pickle"
    job_file.write_bytes(pickle.dumps(job | {"output_path": str(out)}))
    timing = harness.time_command(sys.executable, "-m", "benchmarks.pytorch.pretrained", job_file)
    with np.load(out) as arrays:
        return timing, timing._replace(
            seconds=[float(arrays["seconds"])],
            cpu_seconds=float(arrays["cpu_seconds"]),
            outputs=[{"embeddings": arrays["embeddings"]}],
        )


def main() -> None:
    rows = {"embed": benchmark_embedding, "forward": benchmark_forward}
    parser = argparse.ArgumentParser(
        "python -m benchmarks.pretrained",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("row", choices=list(rows))
    parser.add_argument("--models", nargs="+", choices=list(_MODELS), default=list(_MODELS))
    parser.add_argument("--videos", type=Path, help="a directory (default: generated)")
    parser.add_argument("--count", type=int, help="of videos (default: by model and device)")
    parser.add_argument("--batch", type=int, help="clips in `forward`, and in transformers")
    parser.add_argument("--decoders", nargs="*", default=["decord", "torchcodec"], metavar="NAME")
    parser.add_argument("--gradient", action="store_true", help="adds the backward pass")
    parser.add_argument("--compile", action="store_true", help="adds `torch.compile` to `forward`")
    parser.add_argument("--rounds", type=int, default=3, help="of `forward`")
    options = parser.parse_args()
    with open_context(round_count=options.rounds) as context:
        for name in options.models:
            rows[options.row](context, name, options)


if __name__ == "__main__":
    main()
