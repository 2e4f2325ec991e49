"""The training workflows, with the typed results that the commands print."""

import os
from collections.abc import Sequence

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError
from data_pipelines.sources import PathLike, is_path
from temporal_jax import tasks
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config.presets import ConfigSource, load_config
from temporal_jax.config.schema import Config
from temporal_jax.evaluation.results import ClassifierResult
from temporal_jax.model import Model, load, load_trained
from temporal_jax.runtime import distributed
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.sweeps.directory import SweepDirectory
from temporal_jax.sweeps.grid import Grid, create_plan
from temporal_jax.sweeps.rows import SweepRow
from temporal_jax.sweeps.runner import run_sweep
from temporal_jax.tasks.classification import ClassificationTask
from temporal_jax.training import initial_weights
from temporal_jax.training.fitted_run import fit_run
from temporal_jax.training.run_writer import Callback
from temporal_jax.training.trainer import Trainer

_MAX_SMALL_CLIP_SIZE = 64


def run_pretraining(
    source: ConfigSource,
    arguments: ConfigArguments,
    workdir: PathLike,
    callbacks: Sequence[Callback] = (),
) -> tuple[Model, tasks.Task]:
    distributed.initialize_runtime()
    values, directory = load_config(source).values, RunDirectory(workdir)
    config, pretrained = arguments.resolve_values(values, directory.find_resumable_config())
    task = tasks.create_pretraining_task(config, pretrained=pretrained)
    return _train_model(task, directory, callbacks), task


def run_finetuning(
    run: PathLike | Model | None,
    source: ConfigSource | None,
    arguments: ConfigArguments,
    workdir: PathLike,
    callbacks: Sequence[Callback] = (),
) -> tuple[Model, ClassifierResult]:
    """Trains or resumes, then tests the last checkpoint and stores the result."""
    distributed.initialize_runtime()
    directory = RunDirectory(workdir)
    if is_path(run) and file_io.get_absolute_path(run) == str(directory.path):
        raise ArgumentError("workdir", "workdir is the pretrained run. Set it to a new directory.")
    task = _create_finetuning_task(run, source, arguments, directory.find_resumable_config())
    model = _train_model(task, directory, callbacks)
    result = task.evaluate_classifier(model)
    distributed.run_on_primary_process(lambda: directory.write_test_result(result.to_dict()))
    return model, result


def run_grid(
    source: ConfigSource, arguments: ConfigArguments, workdir: PathLike, grid: Grid, jobs: int
) -> list[SweepRow]:
    distributed.initialize_runtime()
    (values, grids), directory = load_config(source), SweepDirectory(workdir)
    base, _ = arguments.resolve_values(values, directory.find_base_config())
    plan = create_plan(base, grids, list(arguments.get_overrides()), grid)
    return run_sweep(plan, directory, jobs)


def _create_finetuning_task(
    run: PathLike | Model | None,
    source: ConfigSource | None,
    arguments: ConfigArguments,
    resumed: Config | None,
) -> ClassificationTask:
    # A config file may register the pretrained model's backbone.
    values = None if source is None else load_config(source).values
    if initial_source := initial_weights.get_source(values or {}, arguments.get_overrides()):
        if run is not None:
            raise ArgumentError(
                "run", f"Both run and {initial_weights.KEY} name a pretrained model. Remove one."
            )
        # The model is opened on resumption too, because it knows the videos that it trained on.
        pinned = {initial_weights.KEY: initial_weights.pin_source(initial_source, resumed)}
        arguments = arguments._replace(overrides=arguments.get_overrides() | pinned)
        config, model = arguments.resolve_values(values or load_config("finetune_small").values)
        return tasks.create_classification_task(config, model)
    if is_path(run):
        run = initial_weights.pin_source(os.fspath(run), resumed)
    pretrained = None if run is None else load(run)
    values = values or load_config(_select_finetuning_preset(pretrained)).values
    config = tasks.inherit_finetuning_config(
        lambda inherited: arguments.parse_values(values, resumed, inherited), pretrained
    )
    fitted = pretrained and initial_weights.fit_initial_model(pretrained, config)
    return tasks.create_classification_task(config, fitted)


def _select_finetuning_preset(pretrained: Model | None) -> str:
    if pretrained and pretrained.config.encoder.name in ("flow", "flow_dinov2"):
        return "finetune_auto"
    is_run = pretrained is not None and not pretrained.is_published
    is_large = pretrained and is_run and pretrained.config.clip.size > _MAX_SMALL_CLIP_SIZE
    return "finetune_ucf101" if is_large else "finetune_small"


def _train_model(task: tasks.Task, directory: RunDirectory, callbacks: Sequence[Callback]) -> Model:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise ArgumentError(
            "callbacks", "callbacks must be a list of functions, each of step and metrics."
        )
    if not task.uses_train_step:
        fit_run(task, directory)
    else:
        Trainer(task, directory, callbacks).train()
    return load_trained(directory, task.config)
