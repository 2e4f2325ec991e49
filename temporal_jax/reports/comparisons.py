"""The tables that compare frozen features with those of initial weights and baselines."""

from collections.abc import Mapping

from temporal_jax.evaluation.results import (
    Accuracy,
    BaselineResult,
    ClipRetrievalResult,
    Encoding,
    FeatureScores,
    FrozenFeatureResult,
)
from temporal_jax.reports.render.tables import Table

_SCORE_TITLES = {
    "linear_top1": "Linear probe, top-1",
    "knn_top1": "k-NN, top-1",
    **{f"recall_at_{k}": f"Retrieval, recall at {k}" for k in (1, 5, 10, 20, 50)},
}
INITIAL_TITLES = {"random": "untrained", "pretrained": "initial"}
INITIAL_NOTE = '"initial" is the pretrained weights that training started from.'


def tabulate_features(result: FrozenFeatureResult, caption: str) -> list[Table]:
    """Returns a table for the initial weights, one for each baseline, and one of the costs."""
    title = _get_model_title(result)
    columns, gains = {title: result.scores}, None
    if result.initialization and result.untrained:
        columns[INITIAL_TITLES[result.initialization]], gains = result.untrained
        caption += " Those of a gain are paired."
    if result.initialization == "pretrained":
        caption += f"\n{INITIAL_NOTE}"
    tables = [_tabulate_scores(caption, columns, gains)]
    for baseline in result.baselines:
        scores, gains = baseline.comparison
        columns = {title: result.scores, "baseline": scores}
        tables.append(_tabulate_scores(_describe_baseline(baseline), columns, gains))
    return [*tables, _tabulate_costs(result)] if result.encoding.cost else tables


def tabulate_clip_retrieval(result: ClipRetrievalResult) -> Table:
    caption = (
        "These videos have no labels, so the score is how often a video's last clip retrieves its"
        f" first\namong {result.video_count} training videos, when both are cropped and recolored."
        " It shows that training\nworked, not how well the features classify."
    )
    if result.initialization == "pretrained":
        caption += f"\n{INITIAL_NOTE}"
    trained, untrained = result.trained, result.untrained
    cells = [
        ["Score (%)", "trained", INITIAL_TITLES[result.initialization], "gain"],
        [
            "Clip matching, top-1",
            f"{trained:.1f}",
            f"{untrained:.1f}",
            f"{trained - untrained:+.1f}",
        ],
    ]
    return Table(caption, cells)


def name_scores(result: FrozenFeatureResult) -> list[tuple[str, FeatureScores]]:
    """Returns every encoder's scores, with its name in a legend."""
    named = [(_get_model_title(result), result.scores)]
    if result.initialization and result.untrained:
        named.append((INITIAL_TITLES[result.initialization], result.untrained.scores))
    return named + [(f"baseline {b.name}", b.comparison.scores) for b in result.baselines]


def format_accuracy(score: Accuracy) -> str:
    return "{:.1f} [{:5.1f}, {:5.1f}]".format(score.value, *score.interval)


def _format_gain(gain: Accuracy) -> str:
    value, (low, high) = gain
    return f"{value:+z.1f} [{low:+z5.1f}, {high:+z5.1f}]"


def _get_model_title(result: FrozenFeatureResult) -> str:
    return "trained" if result.initialization else "model"


def _tabulate_scores(
    caption: str, columns: Mapping[str, FeatureScores], gains: FeatureScores | None
) -> Table:
    titled = [_title_scores(scores) for scores in columns.values()]
    cells = [[title, *(format_accuracy(column[title]) for column in titled)] for title in titled[0]]
    if gains:
        for row, gain in zip(cells, _title_scores(gains).values(), strict=True):
            row.append(_format_gain(gain))
    return Table(caption, [["Score (%)", *columns, *(["gain"] if gains else [])], *cells])


def _title_scores(scores: FeatureScores) -> dict[str, Accuracy]:
    return {_SCORE_TITLES[name]: score for name, score in scores.by_name.items()} | {
        f"Linear, {count} labeled per class": score for count, score in scores.few_labels.items()
    }


def _describe_baseline(baseline: BaselineResult) -> str:
    caption = f"Baseline {baseline.name!r}, on the same videos, and the gain over it."
    if (count := baseline.seen_in_pretraining) is None:
        return f"{caption}\nThere is no record of the videos in its pretraining."
    return f"{caption}\nIt saw {count} of them in pretraining." if count else caption


def _tabulate_costs(result: FrozenFeatureResult) -> Table:
    def format_encoding(encoding: Encoding) -> list[str]:
        clip = encoding.clip
        sampling = "sparse" if clip.sampling == "sparse" else f"dense, {clip.fps:g} fps"
        shape = f"{clip.frames} x {clip.size} x {clip.size}"
        times = (f"{seconds:.3f}" for seconds in encoding.cost or ())
        return [shape, sampling, f"{encoding.feature_count:,}", *times]

    cells = [
        ["Encoder", "clip", "sampling", "features", "seconds", "CPU seconds"],
        [_get_model_title(result), *format_encoding(result.encoding)],
        *([baseline.name, *format_encoding(baseline.encoding)] for baseline in result.baselines),
    ]
    caption = f"The time to decode and encode one video, with {result.encoding.pooling} pooling."
    return Table(caption, cells)
