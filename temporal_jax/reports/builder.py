"""Writes runs and sweeps as one page."""

from collections.abc import Sequence
from typing import IO

from etils import epath

from data_pipelines.errors import ArgumentError
from data_pipelines.file_io import resolve_path, write_text_atomically
from data_pipelines.sources import PathLike, VideoInput, is_path
from temporal_jax.evaluation.baselines import BaselineSource
from temporal_jax.model import load
from temporal_jax.reports.render import html
from temporal_jax.reports.run import DatasetCache, render_run
from temporal_jax.reports.scores import Result
from temporal_jax.reports.sweep import render_sweep
from temporal_jax.storage import output_files
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.sweeps.directory import SweepDirectory
from temporal_jax.tasks import Task


def write_report(
    workdirs: Sequence[PathLike],
    out: PathLike | None = None,
    data: VideoInput | None = None,
    overwrite: bool = False,
    evaluate: bool = False,
    baselines: Sequence[BaselineSource] = (),
) -> str:
    """Implements `temporal_jax.report`."""
    if not workdirs:
        raise ArgumentError("workdirs", "workdirs is empty. Expected runs or sweeps.")
    directories = list(map(_open_directory, workdirs))
    file = _resolve_report_file(workdirs[0], out, overwrite)
    if is_path(data) and not resolve_path(data).exists():
        raise ArgumentError("data", f"{str(data)!r} does not exist. Set data to the videos.")
    evaluate = evaluate or bool(baselines)
    if evaluate and all(isinstance(directory, SweepDirectory) for directory in directories):
        raise ArgumentError(
            "workdirs",
            "evaluate and baselines apply to runs, but workdirs has only sweeps. Add the directory"
            " of a trial, from the sweep's runs/.",
        )
    blocks: list[html.Block] = []
    datasets = DatasetCache(data)
    for directory in directories:
        if isinstance(directory, SweepDirectory):
            blocks += render_sweep(directory, datasets)
        else:
            result = _evaluate_run(directory, datasets, baselines) if evaluate else None
            blocks += render_run(directory, datasets, result)
    return _write_page(file, workdirs, blocks)


def write_run_report(workdir: PathLike, task: Task, result: Result) -> str:
    """Writes one run's report with an evaluation's `result`, reusing the open data of `task`."""
    file, datasets = _resolve_report_file(workdir, None, False), DatasetCache()
    datasets.add_task(task)
    return _write_page(file, [workdir], list(render_run(RunDirectory(workdir), datasets, result)))


def _evaluate_run(
    directory: RunDirectory, datasets: DatasetCache, baselines: Sequence[BaselineSource]
) -> Result:
    model = load(directory.path)
    return model.compute_evaluation(datasets.open_task(model)[0], baselines)


def _open_directory(path: PathLike) -> RunDirectory | SweepDirectory:
    if not is_path(path):
        raise ArgumentError("workdirs", f"workdirs has a {type(path).__name__}. Expected paths.")
    for directory in (SweepDirectory(path), RunDirectory(path)):
        if directory.metadata_file.exists():
            return directory
    cause = "is neither a run nor a sweep" if directory.path.exists() else "does not exist"
    raise ArgumentError(
        "workdirs", f"{directory.name!r} {cause}. Expected the workdir of a run or a sweep."
    )


def _resolve_report_file(workdir: PathLike, out: PathLike | None, overwrite: bool) -> epath.Path:
    path = out or resolve_path(workdir) / "report.html"
    file = output_files.resolve_output_file(path, [".html", ".htm"])
    output_files.check_replaceable(file, _is_report, overwrite)
    return file


def _write_page(file: epath.Path, workdirs: Sequence[PathLike], blocks: list[html.Block]) -> str:
    title = f"{output_files.PRODUCER}: {', '.join(map(str, workdirs))}"
    output_files.create_parent_directory(file)
    write_text_atomically(file, html.render_page(title, blocks))
    return str(file)


def _is_report(stream: IO[bytes]) -> bool:
    return f"<title>{output_files.PRODUCER}: ".encode() in stream.read(1024)
