"""State shared by all benchmark rows, table output, and the comparison of results."""

import contextlib
import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import CORE_COUNT, Timing, run_in_subprocess
from temporal_jax.config.presets import load_config

TEMPORAL_JAX, PLAIN_FLAX = "temporal-jax", "plain Flax"


@dataclasses.dataclass
class BenchmarkContext:
    """One run of the benchmark.

    Attributes:
        dtype: The activation dtype on this device.
        multiply_add_rate: Multiply-adds per second of a large matrix product in `dtype`.
        layouts: Each backbone's strides and pool sizes, for `TorchBackbone`.
        video_directories: The `small` and `large` data sets, with one subdirectory per class.
        fastest_variants: The fastest PyTorch variant measured, by preset.
    """

    platform: str
    device_kind: str
    dtype: str
    multiply_add_rate: float
    layouts: Mapping[str, Any]
    workdir: Path
    video_directories: dict[str, Path]
    backbones: Sequence[str]
    round_count: int
    fastest_variants: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def is_cpu(self) -> bool:
        return self.platform == "cpu"

    def create_config(self, preset: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
        config = load_config(preset).values
        for key, value in ({"encoder.dtype": self.dtype} | dict(overrides)).items():
            section, name = key.split(".")
            config[section][name] = value
        config["encoder"]["layout"] = self.layouts[config["encoder"]["name"]]
        return config

    def write_weights(self, config: Mapping[str, Any], with_heads: bool) -> tuple[dict, int]:
        """Writes random weights. Returns a workload's arguments, and its multiply-adds."""
        arguments = {"weights": str(self.workdir / "weights.safetensors"), "config": config}
        function = "benchmarks.workloads:write_random_weights"
        return arguments, run_in_subprocess(function, **arguments, with_heads=with_heads)

    def print_timings(
        self,
        title: str,
        timings: Mapping[str, Timing],
        multiply_adds: int = 0,
        cpu_seconds: bool = False,
    ) -> None:
        """Prints each implementation's time, and its ratio to the first one's."""
        print(f"\n{title}", flush=True)
        first = next(iter(timings.values()))
        for name, timing in timings.items():
            low, high = min(timing.seconds), max(timing.seconds)
            span = f"{low:.3g} to {high:.3g}" if len(timing.seconds) > 1 else ""
            fraction = multiply_adds / timing.median / self.multiply_add_rate
            utilization = f"{fraction:.0%} of the matrix rate" if multiply_adds else ""
            print(
                f"  {name:30}{timing.median:9.3g} s {span:>18} {timing.median / first.median:6.2f}x"
                f" {timing.peak_bytes / 1e6:7.0f} MB  {utilization}".rstrip(),
                flush=True,
            )
        if cpu_seconds:
            values = ", ".join(f"{timing.cpu_seconds:.1f}" for timing in timings.values())
            print(f"  CPU seconds: {values}.", flush=True)


@contextlib.contextmanager
def open_context(
    video_directories: Mapping[str, Path] | None = None,
    backbones: Sequence[str] | None = None,
    round_count: int = 1,
) -> Iterator[BenchmarkContext]:
    """Measures and prints the device, and yields a context with a temporary `workdir`."""
    with tempfile.TemporaryDirectory(prefix="temporal-jax-") as workdir:
        # The implementations share the device, and the compilation cache starts empty.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{workdir}/compiled"
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"  # As in `pretrain`.
        os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"  # Workers get SIGKILL.
        device = run_in_subprocess("benchmarks.workloads:measure_device")
        context = BenchmarkContext(
            **device,
            workdir=Path(workdir),
            video_directories=dict(video_directories or {}),
            backbones=backbones or list(device["layouts"]),
            round_count=round_count,
        )
        print(
            f"{context.device_kind}, with {CORE_COUNT} CPU cores. Matrix rate:"
            f" {2 * context.multiply_add_rate / 1e9:,.0f} GFLOP/s in {context.dtype}."
            f" JAX {version('jax')}, PyTorch {version('torch')}.",
            flush=True,
        )
        yield context


def check_agreement(timings: Mapping[str, Timing], tolerances: Mapping[str, float]) -> None:
    """Exits if an output's relative error against the first implementation exceeds tolerance."""
    first, *others = timings.values()
    for key, tolerance in tolerances.items():
        pairs = (
            pair for other in others for pair in zip(first.outputs, other.outputs, strict=True)
        )
        error = np.max([np.linalg.norm(a[key] - b[key]) / np.linalg.norm(a[key]) for a, b in pairs])
        print(f"  Relative error of the {key}: {error:.0e}.", flush=True)
        if not error <= tolerance:
            sys.exit(f"The relative error of the {key} exceeds the tolerance of {tolerance}.")
