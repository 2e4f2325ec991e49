"""Times the autoencoder on the CPU.

    python -m benchmarks.autoencoder step --data=COIL20 [--pairs=N]
    python -m benchmarks.autoencoder sweep --workdir=NEW_DIR [--sample=24]

`step` times the COIL-20 step against its matrix products alone and PyTorch. `sweep` times the
complete shapes sweep through the command, then a PyTorch loop over a sample of the same models.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.pytorch.autoencoder import TorchAutoencoder
from data_pipelines.loader import UNSHARDED, Examples
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.config.schema import Config
from temporal_jax.evaluation import scenes as protocols
from temporal_jax.methods.base import Batch
from temporal_jax.runtime.compilation import run_unoptimized
from temporal_jax.sweeps.directory import SweepDirectory
from temporal_jax.sweeps.rows import TrialResult
from temporal_jax.tasks.scenes import SceneTask
from temporal_jax.training.replication import ReplicatedStep
from temporal_jax.training.train_step import TrainStep
from temporal_jax.training.trainer import create_task_step

_STEPS_PER_CALL, _ROUND_COUNT = 25, 11


def create_matrix_products(config: Any) -> Callable[[], object]:
    """Returns a function that runs the matrix products of one call, in their fastest layouts."""
    frames, pixels = config.train.batch_size * config.clip.frames, config.clip.size**2
    units, invariant = config.encoder.units, config.methods["mixed"].invariant_units
    shapes = [(frames, pixels, units), (frames, units, pixels)]  # Forward.
    shapes += [(frames, pixels, units), (units, frames, pixels), (pixels, frames, units)]
    if config.methods["mixed"].objective == "standardised":
        shapes += [(invariant, frames, invariant), (frames, invariant, invariant)]
    rng = np.random.default_rng(0)
    pairs = jax.device_put(
        [(rng.random((m, k), np.float32), rng.random((k, n), np.float32)) for m, k, n in shapes]
    )
    multiply = jax.jit(lambda pairs: [a @ b for a, b in pairs])
    return lambda: [jax.block_until_ready(multiply(pairs)) and None for _ in range(_STEPS_PER_CALL)]


def time_step(options: argparse.Namespace) -> None:
    for objective in ("paper", "standardised"):
        overrides = {"data.path": options.data, "mixed.objective": objective}
        overrides |= {"train.batch_size": options.pairs} if options.pairs else {}
        config = parse_config(load_config("mixed_coil20").values, overrides)
        title = f"{objective} objective"
        print(f"\n{title:32}{'median ms':>9}{'range':>14}{'ratio':>7}")
        _time_objective(config)


def _time_objective(config: Config) -> None:
    task = SceneTask(config)
    train_step = create_task_step(task)
    replicated_step = ReplicatedStep(train_step, jax.devices()[:1], _STEPS_PER_CALL)
    start = run_unoptimized(TrainStep.init_state, train_step)
    examples = next(_stream_examples(task))
    batch = Batch(*examples[:3])  # type: ignore[arg-type]
    state, torch_model = (
        replicated_step.replicate_tree(start),
        TorchAutoencoder(config, start.weights),
    )

    def run_jax() -> np.ndarray:
        nonlocal state
        state, metrics = replicated_step.run_steps(state, replicated_step.shard_batch(batch))
        return np.asarray(metrics.scalars["loss"])

    def run_torch() -> np.ndarray:
        batches = np.split(examples.clips, _STEPS_PER_CALL)
        return np.array([float(torch_model.apply_update(clips)) for clips in batches])

    error = np.abs(run_jax() / run_torch() - 1).max()
    run_products = create_matrix_products(config)
    functions = {"matrix products": run_products, "temporal-jax": run_jax, "PyTorch": run_torch}
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(_ROUND_COUNT):  # Interleaved, so that machine load affects all equally.
        for name, run in functions.items():
            times[name].append(1000 * _time_call(run) / _STEPS_PER_CALL)
    baselines = times["matrix products"][1:]
    for name, (_, *values) in times.items():
        median, span = statistics.median(values), f"{min(values):.1f}-{max(values):.1f}"
        print(f"{name:32}{median:9.1f}{span:>14}{np.median(np.divide(values, baselines)):7.2f}")
    print(f"Largest relative error of the loss in {_STEPS_PER_CALL} steps: {error:.0e}.")
    if error > 1e-2:
        sys.exit("The relative error of the loss exceeds the tolerance of 0.01.")


def time_sweep(options: argparse.Namespace) -> None:
    if options.workdir.exists():
        sys.exit(f"--workdir={options.workdir} exists. Use a new path, so that no run is reused.")
    command = str(Path(sys.executable).with_name("temporal-jax")), "sweep", "--config=mixed_shapes"
    seconds = _time_call(lambda: subprocess.check_call([*command, f"--workdir={options.workdir}"]))
    compare_sweep(SweepDirectory(options.workdir), seconds, options.sample)


def compare_sweep(directory: SweepDirectory, jax_seconds: float, sample_size: int) -> None:
    """Repeats a sample of the trials in PyTorch, for as many steps, without saving or logging."""
    trials = directory.read_plan().trials
    dense = [trial for trial in trials if trial.config.encoder.name == "dense"]
    indices = np.random.default_rng(0).permutation(len(dense))[: sample_size + 1]
    measured = [_run_trial(dense[i].config, directory.read_result(dense[i].name)) for i in indices]
    training, scoring, difference = np.mean(measured[1:], 0)  # The first is a warmup.
    seconds = len(dense) * (training + scoring)
    print(f"\ntemporal-jax: {jax_seconds:.0f} s for all {len(trials)} runs.")
    print(
        f"PyTorch: {seconds:.0f} s for the {len(dense)} dense ones, from {sample_size} that took"
        f" {training:.2f} s to train and {scoring:.2f} s to score: {seconds / jax_seconds:.2f}"
        f" times as long.\nThe accuracies differ by {difference:.2f} points on average."
    )


def _run_trial(config: Any, result: TrialResult) -> tuple[float, float, float]:
    task = SceneTask(config)
    weights = jax.device_get(run_unoptimized(TrainStep.init_state, create_task_step(task)).weights)
    start = time.perf_counter()
    stream = _stream_examples(task)
    batches = (clips for examples in stream for clips in np.split(examples.clips, _STEPS_PER_CALL))
    encode = TorchAutoencoder(config, weights).train_encoder(batches, result.step)
    trained = time.perf_counter()
    codes = encode(task.scenes.frames)
    protocols.score_unit_groups(codes, task.scenes, task.method)
    scores = protocols.measure_features(codes, task.scenes, config.scenes)
    pairs = zip(scores, result.measurements, strict=True)
    differences = [abs(a.accuracy - b.accuracy) for a, b in pairs]
    return trained - start, time.perf_counter() - trained, statistics.mean(differences)


def _stream_examples(task: SceneTask) -> Iterator[Examples]:
    row_count = _STEPS_PER_CALL * task.config.train.batch_size
    return task.create_iterator(row_count, 0, UNSHARDED, lambda examples: examples)


def _time_call(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    step, sweep = commands.add_parser("step"), commands.add_parser("sweep")
    step.add_argument("--data", required=True)
    step.add_argument("--pairs", type=int, help="frame pairs per step (default: the preset's)")
    step.set_defaults(run=time_step)
    sweep.add_argument("--workdir", required=True, type=Path)
    sweep.add_argument("--sample", type=int, default=24)
    sweep.set_defaults(run=time_sweep)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    options.run(options)


if __name__ == "__main__":
    main()
