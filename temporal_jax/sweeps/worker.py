"""The jobs of a sweep, and the setup of the processes that run them."""

import ast
import copyreg
import dataclasses
import functools
import inspect
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import threadpoolctl

from data_pipelines.videos import VideoDataset
from temporal_jax import tasks
from temporal_jax.config import plugins
from temporal_jax.config.schema import Config
from temporal_jax.encoders import BACKBONES
from temporal_jax.evaluation.results import SceneMeasurement
from temporal_jax.methods.registry import METHODS
from temporal_jax.model import load
from temporal_jax.runtime.distributed import initialize_runtime
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.sweeps.rows import TrialResult
from temporal_jax.training.collapse import TrainingError
from temporal_jax.training.initial_weights import fit_initial_model, load_initial_model
from temporal_jax.training.trainer import Trainer


def run_trial(
    config: Config, dataset: VideoDataset | None, run_path: str, quiet: bool
) -> TrialResult:
    """Trains and scores one trial. If it diverges or collapses, the result has only the error."""
    # The sweep has compared the code already, and a worker may not have a notebook's source.
    train = dataclasses.replace(config.train, allow_code_change=True)
    pretrained, directory = None, RunDirectory(run_path)
    if (source := config.encoder.initial_weights) and not directory.list_steps():
        pretrained = fit_initial_model(load_initial_model(source), config)
    config = dataclasses.replace(config, train=train)
    task = tasks.create_pretraining_task(config, dataset, pretrained)
    try:
        Trainer(task, directory, quiet=quiet).train()
    except TrainingError as error:
        return TrialResult(train.steps, error=str(error))
    model = load(run_path)
    return TrialResult(train.steps, model.step, task.measure_trial(model))


def measure_baseline(config: Config) -> Sequence[SceneMeasurement]:
    return tasks.create_task(config).measure_baseline()


def create_initializer(worker_count: int) -> Callable[[], None]:
    """Returns a function that gives a new process this one's custom methods and backbones."""
    # A dataclass from `__main__` is pickled by value, and its fields compare MISSING by identity.
    if pickle.loads(pickle.dumps(dataclasses.MISSING)) is not dataclasses.MISSING:
        reduction: Any = pkgutil.resolve_name, ("dataclasses:MISSING",)
        copyreg.pickle(type(dataclasses.MISSING), lambda _: reduction)
    # Unpickling these needs the modules of the executed files.
    registries = cloudpickle.dumps((METHODS, BACKBONES, _collect_annotation_globals()))
    thread_count = max(1, joblib.cpu_count() // worker_count)
    return functools.partial(_initialize_worker, thread_count, plugins.executed_files, registries)


def _collect_annotation_globals() -> dict[str, Any]:
    """Returns the globals that the string annotations of registered `__main__` classes refer to.

    Parsing a config evaluates those annotations, and a worker has a different `__main__`.
    """
    namespace = vars(sys.modules["__main__"])
    collected: dict[str, Any] = {}
    pending: list[Any] = [*METHODS.values(), *(spec.config_class for spec in BACKBONES.values())]
    visited: set[type] = set()
    while pending:
        if isinstance(value := pending.pop(), str):
            names = {node.id for node in ast.walk(ast.parse(value)) if isinstance(node, ast.Name)}
            collected |= (used := {name: namespace[name] for name in names & namespace.keys()})
            pending += [item for item in used.values() if isinstance(item, type)]
        elif isinstance(value, type) and value.__module__ == "__main__" and value not in visited:
            visited.add(value)
            pending += [*value.__bases__, *inspect.get_annotations(value).values()]
    return collected


def _initialize_worker(thread_count: int, files: Sequence[Path], registries: bytes) -> None:
    os.environ["PJRT_NPROC"] = str(thread_count)  # XLA's CPU threads.
    os.environ["OMP_NUM_THREADS"] = str(thread_count)  # For libraries that load later.
    threadpoolctl.threadpool_limits(thread_count)
    initialize_runtime()
    for file in filter(Path.exists, files):
        plugins.execute_file(file, "plugin")
    methods, backbones, annotation_globals = pickle.loads(registries)
    vars(sys.modules["__main__"]).update(annotation_globals)
    METHODS.update(methods)
    BACKBONES.update(backbones)
