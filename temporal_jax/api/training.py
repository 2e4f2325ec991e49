"""The functions that train, or that estimate or test training."""

from collections.abc import Sequence
from typing import Any

from data_pipelines.sources import PathLike, VideoInput
from temporal_jax import tasks
from temporal_jax.api import workflows
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config.parsing import Overrides
from temporal_jax.config.presets import ConfigSource
from temporal_jax.model import Model
from temporal_jax.sweeps.grid import Grid
from temporal_jax.training.cost_estimate import estimate_cost
from temporal_jax.training.run_writer import Callback
from temporal_jax.training.train_step import TrainStep
from temporal_jax.training.trainer import create_task_step


def pretrain(
    config: ConfigSource,
    *,
    workdir: PathLike,
    data: VideoInput | None = None,
    splits: PathLike | None = None,
    split: int | None = None,
    overrides: Overrides | None = None,
    callbacks: Sequence[Callback] = (),
) -> Model:
    """Trains an encoder without labels, or resumes the run in `workdir`.

    Args:
        config: A preset's name, the path of a Python file that defines `get_config()`, a
            `ConfigDict` or a nested dict.
        workdir: The run directory.
        data: The path of a directory of videos, a list file, a store, a TFDS data set or COIL-20.
            Or a sequence or Grain data source of videos: paths, uint8 arrays `[frames, height,
            width, 3]` at `data.frame_rate`, or `(video, label)` pairs. Or a dict of such
            collections, with the keys `train`, `val` and `test`.
        splits: A list file, or a directory of them, that assigns splits and labels.
        split: The index of UCF101's or HMDB51's official split.
        overrides: Config values by dotted key, such as `{"train.steps": 100}`.
        callbacks: Functions that are called as `callback(step, metrics)` at each logged step, on
            the first host. An exception from one ends the run, which can then resume.

    Returns:
        The model at the last checkpoint.

    Raises:
        UserError: An argument is invalid, `workdir` has a run with another config or other data,
            or training diverged or collapsed.
    """
    arguments = ConfigArguments(data, splits, split, overrides)
    return workflows.run_pretraining(config, arguments, workdir, callbacks)[0]


def finetune(
    run: PathLike | Model | None = None,
    *,
    data: VideoInput,
    workdir: PathLike,
    splits: PathLike | None = None,
    split: int | None = None,
    config: ConfigSource | None = None,
    overrides: Overrides | None = None,
    callbacks: Sequence[Callback] = (),
    frozen: bool = False,
    background: str | None = None,
) -> Model:
    """Trains a classifier, or resumes doing so, and writes its scores in `workdir`.

    Args:
        run: Anything that `load` accepts. Without one, training starts from scratch.
        data: Labeled videos, as for `pretrain`.
        workdir, splits, split, overrides, callbacks: As for `pretrain`.
        config: As for `pretrain`. The default is `finetune_auto` for a `run` of an `auto` preset,
            `finetune_ucf101` for another of your own with clips of over 64 pixels, and otherwise
            `finetune_small`.
        frozen: Fits only a linear classifier, on cached features. Repeating the call with other
            labels replaces that classifier.
        background: With segments, the name of a class for the unlabeled time in their recordings.

    Returns:
        The model at the last checkpoint.

    Raises:
        UserError: As for `pretrain`, or the data has too few labels.
    """
    arguments = ConfigArguments(data, splits, split, overrides).add_finetuning(frozen, background)
    return workflows.run_finetuning(run, config, arguments, workdir, callbacks)[0]


def sweep(
    config: ConfigSource,
    *,
    workdir: PathLike,
    data: VideoInput | None = None,
    splits: PathLike | None = None,
    split: int | None = None,
    overrides: Overrides | None = None,
    grid: Grid | None = None,
    jobs: int = 1,
) -> list[dict[str, Any]]:
    """Trains and scores every combination of a grid, or resumes doing so.

    Args:
        config: As for `pretrain`. Any `get_sweep()` in its file lists grids.
        workdir: The sweep directory.
        data, splits, split: As for `pretrain`.
        overrides: Values for every run. They replace the config's grids for those keys.
        grid: The values to try, by dotted key or `seed`. They replace the config's for those keys.
        jobs: The number of concurrent runs. 0 selects it automatically.

    Returns:
        The rows of `results.csv`, except those of runs that have not reached `train.steps`.
    """
    arguments = ConfigArguments(data, splits, split, overrides)
    return [
        row.to_dict() for row in workflows.run_grid(config, arguments, workdir, grid or {}, jobs)
    ]


def dry_run(
    config: ConfigSource,
    *,
    devices: int = 1,
    tflops: float = 50.0,
    data: VideoInput | None = None,
    splits: PathLike | None = None,
    split: int | None = None,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """Estimates the cost of a train step, without compiling or running it.

    Args:
        config, splits, split, overrides: As for `pretrain`.
        devices: The number of devices that share the batch.
        tflops: The assumed sustained rate of one device.
        data: Videos on which to time the loader. Without them, a classifier has 101 classes.

    Returns:
        The object that `dry-run --json` prints.
    """
    task = tasks.create_task(ConfigArguments(data, splits, split, overrides).load_config(config))
    return estimate_cost(task, devices, tflops).to_dict()


def create_train_step(config: ConfigSource, *, overrides: Overrides | None = None) -> TrainStep:
    """Returns the pure functions that `pretrain` runs, for unit tests and custom loops.

    Args:
        config, overrides: As for `pretrain`. No data is read.
    """
    parsed = ConfigArguments(overrides=overrides).load_config(config)
    return create_task_step(tasks.create_task(parsed))
