"""Runs the unfinished trials of a sweep, in this process or in several."""

import contextlib
import functools
import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import joblib
from tqdm.auto import tqdm

from data_pipelines import parallel
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.videos import VideoDataset
from temporal_jax import tasks
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import flatten_config, to_canonical_json
from temporal_jax.runtime import distributed
from temporal_jax.sweeps import worker
from temporal_jax.sweeps.directory import SweepDirectory
from temporal_jax.sweeps.grid import SweepPlan
from temporal_jax.sweeps.rows import SweepRow
from temporal_jax.tasks.base import DataFingerprint
from temporal_jax.training.trainer import create_checked_step

_MAX_DEFAULT_WORKERS = 4
_TABLE_INTERVAL_SECONDS = 60
_DATA_KEYS = ("data.path", "data.splits", "data.split")
_log = logging.getLogger(__name__)


class _Job(NamedTuple):
    compute_result: Callable[[], Any]
    store_result: Callable[[Any], None]


def run_sweep(plan: SweepPlan, directory: SweepDirectory, worker_count: int) -> list[SweepRow]:
    """Finishes every trial of `plan`, and writes and returns the results."""
    if distributed.is_multiprocess():
        raise UserError("A sweep runs on one host. On several, use `pretrain` for each config.")
    worker_count = _select_worker_count(plan, worker_count)
    requested = {to_canonical_json(trial.config) for trial in plan.trials}
    fingerprints, datasets = _open_data(plan)
    plan = directory.start_plan(plan, fingerprints)

    jobs, baselines, trial_count = [], set(), 0
    for trial in plan.trials:
        config, result = trial.config, directory.read_result(trial.name)
        name = tasks.create_task(config).get_baseline_name()
        if name and name not in baselines and not directory.read_baseline(name):
            baselines.add(name)
            measure = functools.partial(worker.measure_baseline, config)
            jobs.append(_Job(measure, functools.partial(directory.write_baseline, name)))
        is_trained = result.target_steps >= config.train.steps
        if result.needs_rescoring if is_trained else to_canonical_json(config) in requested:
            trial_count, quiet = trial_count + 1, bool(name) or worker_count > 1
            arguments = config, datasets.get(config.data), directory.get_run(trial.name).name, quiet
            compute = functools.partial(worker.run_trial, *arguments)
            jobs.append(_Job(compute, functools.partial(directory.write_result, trial.name)))
    _log.info(
        "%d of %d runs are left, to run %d at a time.", trial_count, len(plan.trials), worker_count
    )
    try:
        _run_jobs(jobs, min(worker_count, len(jobs)), lambda: directory.write_results_table(plan))
    finally:
        directory.write_results_table(plan)
    return directory.list_rows(plan)


def _select_worker_count(plan: SweepPlan, requested: int) -> int:
    is_cpu = jax.default_backend() == "cpu"
    if requested < 0 or (requested > 1 and not is_cpu):
        raise ArgumentError(
            "jobs", f"jobs={requested}. Expected 1 or more on a CPU, and 1 on accelerators."
        )
    if requested:
        return requested
    # A step that is worth batching into longer calls occupies only one core.
    is_small = all(tasks.create_task(trial.config).max_steps_per_call > 1 for trial in plan.trials)
    return min(joblib.cpu_count(), _MAX_DEFAULT_WORKERS) if is_cpu and is_small else 1


def _open_data(
    plan: SweepPlan,
) -> tuple[Mapping[str, DataFingerprint], Mapping[object, VideoDataset | None]]:
    """Checks each trial. Returns each data set's fingerprint, and each `data` section's videos."""
    fingerprints, checked, traced = {}, set(), set()
    datasets: dict[object, VideoDataset | None] = {}
    for config in (trial.config for trial in plan.trials):
        task = tasks.create_pretraining_task(config, datasets.get(config.data))
        sizes = config.encoder, config.clip, config.train.batch_size, config.train.accumulate
        if sizes not in traced:  # Tracing every trial of a large grid would take minutes.
            traced.add(sizes)
            create_checked_step(task)
        if (key := (config.data, config.scenes, task.training_resolution)) in checked:
            continue
        checked.add(key)
        if fingerprint := task.compute_sweep_fingerprint():
            fingerprints[_name_data(config, plan.keys)] = fingerprint
        datasets[config.data] = task.dataset
    return fingerprints, datasets


def _name_data(config: Config, grid_keys: Sequence[str]) -> str:
    """The base config's paths may move. Those in the grid are part of a trial's name."""
    values = flatten_config(config)
    return " ".join(str(values[key]) for key in _DATA_KEYS if key in grid_keys)


def _run_jobs(jobs: Sequence[_Job], worker_count: int, write_table: Callable[[], None]) -> None:
    results = parallel.map_in_processes(
        lambda item: (item[0], item[1]()),
        enumerate(job.compute_result for job in jobs),
        worker_count,
        worker.create_initializer(worker_count) if worker_count > 1 else None,
    )
    table_time, redraw_interval = time.monotonic(), 0.2 if sys.stderr.isatty() else 30
    with contextlib.closing(results):
        for index, result in tqdm(
            results, "Sweep", len(jobs), unit="job", mininterval=redraw_interval
        ):
            jobs[index].store_result(result)
            if time.monotonic() - table_time > _TABLE_INTERVAL_SECONDS:
                write_table()
                table_time = time.monotonic()
