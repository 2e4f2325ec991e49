"""Rows that read no video: the CEP step, the backbones and single convolutions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.context import PLAIN_FLAX, TEMPORAL_JAX, BenchmarkContext, check_agreement
from benchmarks.harness import FunctionCall, time_implementations

_JAX, _TORCH = "benchmarks.workloads", "benchmarks.pytorch.workloads"
_EAGER_VARIANTS = ("one call", "three calls")
# Disables randomness, so that both frameworks get the same pixels and noise.
_DETERMINISTIC = {
    **{f"augment.{key}": 0.0 for key in ("brightness", "contrast", "saturation", "hue")},
    "augment.fade_background": 0.0,
    "augment.flip": 1.0,
    "augment.grey": 1.0,
    "cep.noise_scale": 0.0,
    "optimizer.warmup_steps": 0,
}
_TINY = {
    "encoder.dtype": "float32",
    "encoder.width": 0.25,
    "clip.size": 32,
    "optimizer.learning_rate": 1e-4,
}
# Input frames, downsampling factor and channels; kernel shape; strides.
_LAYERS = {
    "The stem": ((16, 1, 3), (7, 7, 7, 3, 64), (1, 2, 2)),
    "A block's convolution": ((8, 4, 64), (3, 3, 3, 64, 64), (1, 1, 1)),
    "A strided convolution": ((8, 4, 64), (3, 3, 3, 64, 128), (2, 2, 2)),
    "An R(2+1)D layer with 230 channels": ((8, 4, 230), (3, 1, 1, 230, 128), (2, 1, 1)),
}


def benchmark_step(context: BenchmarkContext) -> None:
    """Times a `cep` training step, after checking that PyTorch's losses are the same."""
    print("\nThree steps of a small network, without randomness")
    config = context.create_config("cep_small", _DETERMINISTIC | _TINY)
    calls, _ = _create_calls(context, "step", config, _EAGER_VARIANTS)
    tolerance = 1e-3 if context.is_cpu else 2e-2
    check_agreement(time_implementations(calls, 0, warmup_count=3), {"loss": tolerance})
    variants = _EAGER_VARIANTS if context.is_cpu else (*_EAGER_VARIANTS, "compiled")
    sizes = [("cep", 224, 16)]
    if context.is_cpu:
        sizes = [("cep_small", 48, 16), ("cep", 112, 2), ("cep", 112, 8), ("cep", 224, 2)]
    for preset, size, batch_size in sizes:
        config = context.create_config(preset, {"clip.size": size, "train.batch_size": batch_size})
        calls, multiply_adds = _create_calls(context, "step", config, variants)
        timings = time_implementations(calls, context.round_count, warmup_count=2)
        fastest = min(variants, key=lambda variant: timings[f"PyTorch, {variant}"].median)
        context.fastest_variants[preset] = fastest
        title = f"The step of {preset}: {batch_size} triplets, {size} pixels"
        context.print_timings(title, timings, multiply_adds)


def benchmark_backbones(context: BenchmarkContext) -> None:
    """Times forward and backward. On a CPU, plain Flax runs only where PyTorch is faster."""
    batch_size, size = (2, 112) if context.is_cpu else (4, 224)
    overrides = {"encoder.motion": 0.0, "clip.size": size, "train.batch_size": batch_size}
    # Rounding flips some ReLUs and maxima, which changes gradients far more than outputs.
    tolerances = {"output": 1e-3, "gradient": 0.1} if context.is_cpu else {"output": 0.3}
    for name in context.backbones:
        config = context.create_config("cep", overrides | {"encoder.name": name})
        calls, multiply_adds = _create_calls(context, "backbone", config, _EAGER_VARIANTS)
        function, arguments = calls[TEMPORAL_JAX]
        plain = {PLAIN_FLAX: (function, {**arguments, "plain": True})}
        calls |= {} if context.is_cpu else plain
        timings = time_implementations(calls, context.round_count)
        fastest_seconds = min(timing.median for timing in timings.values())
        if context.is_cpu and timings[TEMPORAL_JAX].median > 1.25 * fastest_seconds:
            timings |= time_implementations(plain, 1)
        title = f"{name}, forward and backward: {3 * batch_size} clips, {size} pixels"
        context.print_timings(title, timings, multiply_adds)
        check_agreement(timings, tolerances)


def benchmark_layers(context: BenchmarkContext) -> None:
    """Times single convolutions with their gradients, including shapes that are slow in XLA."""
    clip_count, size = (3, 112) if context.is_cpu else (48, 224)
    for name, ((frames, scale, channels), kernel, strides) in _LAYERS.items():
        shape = clip_count, frames, size // scale, size // scale, channels
        layer = {"shape": shape, "kernel_shape": kernel, "strides": strides, "dtype": context.dtype}
        calls: dict[str, Any] = {
            TEMPORAL_JAX: (f"{_JAX}:create_layer_workload", layer),
            PLAIN_FLAX: (f"{_JAX}:create_layer_workload", layer | {"plain": True}),
            "PyTorch": (f"{_TORCH}:create_layer_workload", layer),
        }
        timings = time_implementations(calls, min(3, context.round_count))
        multiply_adds = (2 + (channels > 3)) * math.prod(shape[:4] + kernel) // math.prod(strides)
        context.print_timings(f"{name}, forward and backward: {shape}", timings, multiply_adds)
        check_agreement(timings, {"output": 1e-4 if context.is_cpu else 3e-2})


def _create_calls(
    context: BenchmarkContext, name: str, config: Mapping[str, Any], variants: Sequence[str]
) -> tuple[dict[str, FunctionCall], int]:
    """Returns the calls that create workload `name` in each framework, and its multiply-adds."""
    arguments, multiply_adds = context.write_weights(config, with_heads=name == "step")
    jax_function, torch_function = (f"{module}:create_{name}_workload" for module in (_JAX, _TORCH))
    calls = {f"PyTorch, {v}": (torch_function, arguments | {"variant": v}) for v in variants}
    return {TEMPORAL_JAX: (jax_function, arguments), **calls}, multiply_adds
