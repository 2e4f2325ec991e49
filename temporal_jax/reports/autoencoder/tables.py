"""The tables of the autoencoder's scores."""

import itertools
from collections.abc import Mapping, Sequence

from temporal_jax.evaluation.results import SceneMeasurement
from temporal_jax.reports.render.tables import Table
from temporal_jax.sweeps import results, unit_count
from temporal_jax.sweeps.rows import SceneRow

_UNIT_COLUMNS = {"live": "live", "what": "identity", "where": "position", "pose": "pose"}


def tabulate_measurements(measurements: Sequence[SceneMeasurement]) -> Table:
    cells = [["Protocol", "labeled", "classifier", "trained", "untrained", "raw pixels"]]
    for row in measurements:
        scores = (f"{x:.1f}" for x in (row.accuracy, row.untrained_accuracy, row.raw_accuracy))
        cells.append([row.split, f"1 in {row.label_every}", row.classifier, *scores])
    return Table("Accuracy (%) of identity from single frames.", cells)


def tabulate_units(models: Mapping[str, Sequence[Mapping[str, float]]]) -> Table:
    """Tabulates the what/where probes, given each seed's `unit_scores` by model name."""
    cells = [["Units", *_UNIT_COLUMNS.values()]]
    for (name, seeds), group in itertools.product(models.items(), ("invariant", "variable")):
        if f"live_{group}" in seeds[0]:
            cells.append([f"{name}: {group}" if name else group])
            for column in _UNIT_COLUMNS:
                key, scale = f"{column}_{group}", 100 if column == "live" else 1
                cells[-1].append(results.format_mean([scale * s[key] for s in seeds if key in s]))
    caption = (
        "What and where, in percent: units that vary, and what least squares decodes from them on"
        " test sequences\n(accuracy for identity; variance explained for position and pose)."
    )
    return Table(caption, cells)


def tabulate_best_models(title: str, rows: Sequence[SceneRow]) -> Table:
    """The paper's Table 1 for one data set: the best model of each kind, with the most labels."""
    label_every = min(results.list_distinct(rows, "label_every"))
    rows = results.filter_rows(rows, label_every=label_every)
    splits = sorted(results.list_distinct(rows, "split"), reverse=True)
    columns = list(itertools.product(splits, ("linear", "nearest")))

    def format_cells(model_rows: Sequence[SceneRow], score: str) -> list[str]:
        cells = []
        for split, name in columns:
            best = results.select_best(
                results.filter_rows(model_rows, split=split, classifier=name)
            )
            fraction = get_invariant_fraction(best.rows[0]) if best and score == "accuracy" else 0
            note = f" ({fraction:.0%})" if 0 < fraction < 1 else ""
            cells.append(best.format_score(score) + note if best else "")
        return cells

    cells = [
        ["Features", *(f"{split}, {classifier}" for split, classifier in columns)],
        ["raw pixels", *format_cells(rows, "raw_accuracy")],
        *([name, *format_cells(part, "accuracy")] for name, part in group_by_model(rows).items()),
    ]
    caption = (
        f"{title}: accuracy (%) with one frame in {label_every} labeled, for the best configs; mean"
        f" ± standard deviation over\n{len({row.seed for row in rows})} seed(s). In brackets, the"
        " invariant fraction of the best mix."
    )
    return Table(caption, cells)


def tabulate_unit_counts(title: str, rows: Sequence[SceneRow]) -> list[Table]:
    """Returns the selection of `encoder.units`, for each series of configs that vary it."""
    tables, score = [], "validation_reconstruction"
    for label, series in unit_count.group_by_unit_count(rows).items():
        losses = {count: series[count].compute_mean(score) for count in sorted(series)}
        cells = [["Units", "reconstruction loss", "standard deviation", "seeds"]]
        for count, loss in losses.items():
            scores = series[count].list_scores(score)
            deviation = f"{results.compute_std(scores):.2g}" if len(scores) > 1 else ""
            cells.append([str(count), f"{loss:.4g}", deviation, str(len(scores))])
        verdict = "The loss still falls at the largest size. Add larger values of encoder.units."
        if selected := unit_count.select_unit_count(losses):
            verdict = (
                f"Selected encoder.units={selected}: no larger size lowers the loss by over"
                f" {unit_count.MIN_IMPROVEMENT:.0%}."
            )
        caption = f"{title}, {label}: reconstruction of the validation sequences.\n{verdict}"
        tables.append(Table(caption, cells))
    return tables


def get_invariant_fraction(row: SceneRow) -> float:
    return row.columns["invariant_share"]


def group_by_dataset(rows: Sequence[SceneRow]) -> dict[str, list[SceneRow]]:
    """Groups rows by the title of their generated data set."""
    return results.group_rows(
        rows, lambda r: r.columns["scenes"] + (", two objects" if r.columns["objects"] == 2 else "")
    )


def group_by_model(rows: Sequence[SceneRow]) -> dict[str, list[SceneRow]]:
    """Groups rows by the kinds of model that Table 1 compares, in the table's order."""
    rows = sorted(rows, key=lambda row: (row.columns["encoder"] != "dense", *_classify_model(row)))
    return results.group_rows(rows, lambda r: f"{r.columns['encoder']}, {_classify_model(r)[-1]}")


def _classify_model(row: SceneRow) -> tuple[str, bool, str]:
    """Returns a sort key whose last item is the name of the model's kind."""
    fraction, objective = get_invariant_fraction(row), row.columns["objective"]
    if fraction == 0:
        return "", False, "no coherence"
    return objective, fraction == 1, f"{objective}, {'all-invariant' if fraction == 1 else 'mixed'}"
