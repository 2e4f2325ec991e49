"""The report on one run."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from data_pipelines.errors import UserError
from data_pipelines.sources import VideoInput
from data_pipelines.videos import VideoDataset
from temporal_jax import tasks
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import flatten_config
from temporal_jax.evaluation.results import ClassifierResult, FrozenFeatureResult
from temporal_jax.methods.autoencoder import MixedAutoencoder
from temporal_jax.model import Model, load
from temporal_jax.reports import comparisons, neighbors, scores, videos
from temporal_jax.reports.autoencoder import model_figures
from temporal_jax.reports.render import plots
from temporal_jax.reports.render.html import Block, CollapsibleTable, Figure, Heading
from temporal_jax.reports.render.tables import Table
from temporal_jax.storage.metrics_writer import read_metrics
from temporal_jax.storage.run_directory import RunDirectory

_log = logging.getLogger(__name__)


class DatasetCache:
    """Opens each data set of a report once. `data` replaces that of every run."""

    def __init__(self, data: VideoInput | None = None) -> None:
        self._data = data
        self._datasets: dict[object, VideoDataset | None] = {}

    def add_task(self, task: tasks.Task) -> None:
        self._datasets[_get_dataset_key(task.config)] = task.dataset

    def open_task(self, model: Model) -> tuple[tasks.Task, VideoDataset | None]:
        config = model.configure_data(self._data)
        key = _get_dataset_key(config)
        task = tasks.create_task(config, model.task_metadata, self._datasets.get(key))
        self._datasets[key] = self._datasets.get(key) or task.dataset
        return task, self._datasets[key]


def render_run(
    directory: RunDirectory, datasets: DatasetCache, result: scores.Result | None = None
) -> Iterator[Block]:
    """Yields the config, any scores, the curves, and figures of the newest checkpoint."""
    config, step = directory.read_config(), directory.find_latest_step()
    progress = f"at step {step} of {config.train.steps}" if step else "with no checkpoint yet"
    stored = directory.read_test_result()
    yield Heading(1, f"Run {directory.name}")
    yield f"Method: {config.method_name}, with the {config.encoder.name} encoder, {progress}."
    yield tabulate_config(config)
    if result:
        yield from _render_evaluation(result, stored)
    if stored and (test := ClassifierResult.from_dict(stored)).step == step:
        yield Heading(2, "Classification")
        yield from scores.tabulate_result(test)
        yield Figure(
            "The confusion matrix. Shading is the fraction of each true class.",
            plots.plot_confusion(test.confusion, test.classes),
        )
    if log := read_metrics(directory.metrics_file):
        yield Heading(2, "Training")
        yield Figure("All logged metrics.", plots.plot_curves({"": [log]}))
    if step:
        yield Heading(2, "Model")
        yield from render_model_sections(directory, datasets)


def render_model_sections(directory: RunDirectory, datasets: DatasetCache) -> Iterator[Block]:
    """Yields the figures that need the data or the method's code, or a note on their absence."""
    model = load(directory.path)
    try:
        task, dataset = datasets.open_task(model)
        if dataset:  # Before `task.method`, which raises if the method is not registered.
            yield neighbors.render_neighbors(model, dataset)
        if isinstance(method := task.method, MixedAutoencoder):
            yield from model_figures.render_figures(method, model, task, directory.checkpoints)
        if dataset and task.uses_train_step:
            yield from videos.render_examples(task.config, method.views, dataset)
    except UserError as error:
        note = f"Some figures are omitted. {error}"
        _log.warning("%s", note)
        yield note


def tabulate_config(config: Config) -> CollapsibleTable:
    cells = [[key, str(value)] for key, value in flatten_config(config).items()]
    return CollapsibleTable(Table("Config", [["Key", "Value"], *cells]))


def _render_evaluation(
    result: scores.Result, stored_test: Mapping[str, Any] | None
) -> Iterator[Block]:
    yield Heading(2, "Evaluation")
    if not isinstance(result, FrozenFeatureResult):
        yield from scores.tabulate_result(result)
        return
    if result.classifier and result.classifier.to_dict() == stored_test:  # It has its own section.
        result = dataclasses.replace(result, classifier=None)
    yield from scores.tabulate_result(result)
    if result.scores.few_labels:
        series = [(n, list(s.few_labels.values())) for n, s in comparisons.name_scores(result)]
        yield Figure(
            "The linear probe with few labels. Bars are 95% confidence intervals.",
            plots.plot_few_label_scores(list(result.scores.few_labels), series),
        )


def _get_dataset_key(config: Config) -> object:
    data = config.data.make_paths_absolute()
    return data.path, data.splits, data.split, data.frame_rate
