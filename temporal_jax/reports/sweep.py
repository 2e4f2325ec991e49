"""The report on a sweep."""

from collections.abc import Iterator, Sequence

from temporal_jax.evaluation.results import SceneMeasurement, VideoMeasurement
from temporal_jax.reports import scores
from temporal_jax.reports.autoencoder.sweep import render_dataset_sections
from temporal_jax.reports.autoencoder.tables import group_by_dataset
from temporal_jax.reports.render import plots
from temporal_jax.reports.render.html import Block, Figure, Heading
from temporal_jax.reports.render.tables import Table
from temporal_jax.reports.run import DatasetCache, render_model_sections, tabulate_config
from temporal_jax.storage.metrics_writer import read_metrics
from temporal_jax.sweeps import results
from temporal_jax.sweeps.directory import SweepDirectory
from temporal_jax.sweeps.rows import VideoRow

_MAX_PLOTTED_CONFIGS = 10


def render_sweep(directory: SweepDirectory, datasets: DatasetCache) -> Iterator[Block]:
    """Yields the results so far, and figures of the best runs."""
    plan = directory.read_plan()
    rows = directory.list_rows(plan)
    finished = {row.trial_name for row in rows}
    yield Heading(1, f"Sweep {directory.name}")
    yield f"{len(finished)} of {len(plan.trials)} runs have finished."
    open_seeds = {trial.config.seed for trial in plan.trials if trial.name not in finished}
    if open_seeds and (complete := [row for row in rows if row.seed not in open_seeds]):
        rows = complete
        yield "For a fair comparison of configs, this page has only the seeds that are complete."
    yield tabulate_config(plan.base)
    if errors := [[row.trial_name, row.error] for row in rows if row.error]:
        yield Table("Runs that diverged or collapsed.", [["Run", "Cause"], *errors])
    for title, part in group_by_dataset(results.filter_by_type(rows, SceneMeasurement)).items():
        yield from render_dataset_sections(
            title, part, lambda name: render_model_sections(directory.get_run(name), datasets)
        )
    if video_rows := results.filter_by_type(rows, VideoMeasurement):
        yield from _render_video_sections(directory, video_rows, datasets)


def _render_video_sections(
    directory: SweepDirectory, rows: Sequence[VideoRow], datasets: DatasetCache
) -> Iterator[Block]:
    yield Heading(2, "Scores")
    yield from scores.tabulate_video_sweep(rows)
    first = rows[0].measurement  # The first split is never the test split.
    groups = results.group_seeds(
        results.filter_rows(rows, split=first.split, measure=first.measure)
    )
    labeled = zip(results.label_groups(groups), groups, strict=True)
    ranked = sorted(labeled, key=lambda pair: pair[1].compute_mean(), reverse=True)
    logs = {
        label: [read_metrics(directory.get_run(row.trial_name).metrics_file) for row in group.rows]
        for label, group in ranked[:_MAX_PLOTTED_CONFIGS]
    }
    yield Heading(2, "Training")
    caption = f"The best {len(logs)} configs, with a line for each seed."
    yield Figure(caption, plots.plot_curves(logs))
    label, best = ranked[0]
    yield Heading(2, f"The best model: {label}")
    yield from render_model_sections(directory.get_run(best.rows[0].trial_name), datasets)
