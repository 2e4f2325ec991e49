"""The tables of an evaluation, and of a sweep on videos."""

from collections.abc import Sequence

from temporal_jax.evaluation.results import (
    ClassifierResult,
    ClipRetrievalResult,
    FrozenFeatureResult,
    SceneResult,
    ScoredVideos,
    TimelineScores,
)
from temporal_jax.reports import comparisons
from temporal_jax.reports.autoencoder import tables as autoencoder_tables
from temporal_jax.reports.render.tables import Table
from temporal_jax.sweeps import results
from temporal_jax.sweeps.rows import VideoRow

Result = FrozenFeatureResult | ClassifierResult | SceneResult | ClipRetrievalResult
_OMITTED_SWEEP_MEASURES = ("recall_at_10", "recall_at_20", "recall_at_50")


def tabulate_result(result: Result) -> list[Table]:
    match result:
        case FrozenFeatureResult():
            classifier = _tabulate_classifier(result.classifier) if result.classifier else []
            return [*_tabulate_frozen_features(result), *classifier]
        case ClassifierResult():
            return _tabulate_classifier(result)
        case ClipRetrievalResult():
            return [comparisons.tabulate_clip_retrieval(result)]
        case SceneResult():
            return [
                autoencoder_tables.tabulate_measurements(result.measurements),
                autoencoder_tables.tabulate_units({"": [result.unit_scores]}),
            ]


def tabulate_video_sweep(rows: Sequence[VideoRow]) -> list[Table]:
    """Returns a table for each split."""
    by_split = results.group_rows(rows, lambda row: row.measurement.split)
    return [_tabulate_sweep_split(split, split_rows) for split, split_rows in by_split.items()]


def _tabulate_frozen_features(result: FrozenFeatureResult) -> list[Table]:
    caption = f"{result.class_count} classes; fitted on {result.train_video_count} videos, "
    return comparisons.tabulate_features(result, caption + _describe_videos(result.videos))


def _tabulate_classifier(result: ClassifierResult) -> list[Table]:
    subject = (
        f"The network after {result.step} steps, on {result.clip_count} clips x"
        f" {result.crop_count} crop(s) of each video"
    )
    subject = "A linear classifier on the frozen encoder" if result.is_frozen else subject
    caption = f"{subject}; {_describe_videos(result.videos)}"
    overall = [
        ["Score (%)", ""],
        ["Top-1", comparisons.format_accuracy(result.top1)],
        ["Top-5", comparisons.format_accuracy(result.top5)],
        ["Mean over classes", f"{result.mean_per_class:.1f}"],
    ]
    per_class, by_class = result.per_class, [["Class", "videos", "top-1", "most confused with"]]
    for name, counts in zip(result.classes, result.confusion, strict=True):
        if name in per_class:
            errors = {k: n for k, n in zip(result.classes, counts, strict=True) if n and k != name}
            most_common = max(errors, key=errors.__getitem__, default="")
            by_class.append([name, str(sum(counts)), f"{per_class[name]:.1f}", most_common])
    timeline = [tabulate_timeline(result.timeline)] if result.timeline else []
    return [Table(caption, overall), *timeline, Table("By class.", by_class)]


def tabulate_timeline(scores: TimelineScores) -> Table:
    cells = [
        ["Score (%)", ""],
        ["Frame accuracy", f"{scores.frame_accuracy:.1f}"],
        ["Edit score", f"{scores.edit_score:.1f}"],
        *([f"Segmental F1 at {k}% overlap", f"{f1:.1f}"] for k, f1 in scores.f1_scores.items()),
    ]
    return Table(
        f"The smoothed timeline, on {scores.seconds:,.0f} labeled seconds of"
        f" {scores.recording_count} recording(s).",
        cells,
    )


def _tabulate_sweep_split(split: str, rows: Sequence[VideoRow]) -> Table:
    by_measure = results.group_rows(rows, lambda row: row.measurement.measure)
    measures = [measure for measure in by_measure if measure not in _OMITTED_SWEEP_MEASURES]
    columns = [results.group_seeds(by_measure[measure]) for measure in measures]
    titles = sorted({comparisons.INITIAL_TITLES[row.measurement.initialization] for row in rows})
    cells = [["Config", *measures, f"{' or '.join(titles)} {measures[0]}", "seeds"]]
    for label, *groups in zip(results.label_groups(columns[0]), *columns, strict=True):
        untrained, seed_count = groups[0].format_score("untrained_accuracy"), len(groups[0].rows)
        cells.append([label, *(g.format_score() for g in groups), untrained, str(seed_count)])
    advice = " Select a config by the other table." if split == "test" else ""
    if any(row.measurement.initialization == "pretrained" for row in rows):
        advice += f"\n{comparisons.INITIAL_NOTE}"
    return Table(f"Scores (%) on {split} videos; mean ± standard deviation.{advice}", cells)


def _describe_videos(videos: ScoredVideos) -> str:
    lines = [f"scored on {videos.test_count} ({videos.split})."]
    for kind, excluded in (
        ("Unreadable", videos.unreadable_count),
        ("Missing", videos.missing_count),
    ):
        if excluded:
            lines[0] += f" {kind} and excluded: {excluded}."
    for count, stage, consequence in (
        (videos.seen_in_pretraining, "pretraining", "without their labels"),
        (videos.seen_in_fine_tuning, "fine-tuning", "and are excluded"),
    ):
        if count is None:
            lines.append(f"There is no record of the videos in {stage}, so it may have seen these.")
        elif count:
            lines.append(f"{count} of these videos were seen in {stage}, {consequence}.")
    return "\n".join([*lines, "In brackets, 95% confidence intervals."])
