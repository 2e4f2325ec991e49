"""The paper's Table 1, Figures 6 to 8 and claims, from a sweep on one generated data set."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import matplotlib
import numpy as np

from temporal_jax.reports.autoencoder import claims, tables
from temporal_jax.reports.autoencoder.tables import get_invariant_fraction
from temporal_jax.reports.render import plots
from temporal_jax.reports.render.html import Block, CollapsibleTable, Figure, Heading
from temporal_jax.reports.render.tables import Table
from temporal_jax.sweeps.results import compute_std, filter_rows, list_distinct, select_best
from temporal_jax.sweeps.rows import SceneRow

_FIGURE_TITLES = {"shapes": "Figure 6", "coil20": "Figure 7", "fish": "Figure 8"}


def render_dataset_sections(
    title: str, rows: Sequence[SceneRow], render_trial: Callable[[str], Iterable[Block]]
) -> Iterator[Block]:
    """Yields the results, then `render_trial(trial_name)` for the best mixed models."""
    yield Heading(2, f"Results on {title}")
    yield (
        "The paper protocol labels every k-th frame, tests on the frames between, and selects"
        " configs by test accuracy. The held_out protocol tests on unseen sequences, and selects"
        " configs on validation sequences."
    )
    if unit_tables := tables.tabulate_unit_counts(title, rows):
        yield Heading(3, "The number of units")
        yield from unit_tables
    yield Heading(3, "Table 1")
    yield tables.tabulate_best_models(title, rows)
    if dense := filter_rows(rows, encoder="dense"):
        yield Heading(3, _FIGURE_TITLES[rows[0].columns["scenes"]])
        for classifier in list_distinct(dense, "classifier"):
            yield Figure(
                f"The {classifier} classifier on the single-layer autoencoder, with the best config"
                " for each bar; mean and standard deviation over seeds.",
                _plot_accuracy(filter_rows(dense, classifier=classifier)),
            )
        if len((verdicts := claims.tabulate_claims(dense)).cells) > 1:
            yield Heading(3, "The paper's claims")
            yield verdicts

    split, label_every, _ = min(row.measurement.protocol for row in rows)
    candidates = filter_rows(rows, label_every=label_every, split=split, classifier="linear")
    by_model = tables.group_by_model(candidates)
    best = {name: group for name, part in by_model.items() if (group := select_best(part))}
    yield Heading(3, "The best model of each kind")
    yield f"Selected under the {split} protocol, by the linear classifier with the most labels."
    yield tables.tabulate_units(
        {name: [row.measurement.unit_scores for row in group.rows] for name, group in best.items()}
    )
    cells = [[name, group.label, group.rows[0].trial_name] for name, group in best.items()]
    yield CollapsibleTable(Table("Their configs", [["Model", "Config", "First run"], *cells]))
    mixed = [name for name, group in best.items() if 0 < get_invariant_fraction(group.rows[0]) < 1]
    for name in mixed or list(best)[-1:]:
        yield Heading(3, f"Model: {name}")
        yield from render_trial(best[name].rows[0].trial_name)


@matplotlib.rc_context(plots.STYLE)
def _plot_accuracy(rows: Sequence[SceneRow]) -> bytes:
    """Plots the rows of one data set, encoder and classifier."""
    splits = sorted(list_distinct(rows, "split"), reverse=True)
    objectives = sorted(list_distinct(filter(get_invariant_fraction, rows), "objective"))
    fractions = sorted(list_distinct(rows, "invariant_share"))
    spacings = sorted(list_distinct(rows, "label_every"))
    colors = matplotlib.colormaps["viridis"](np.linspace(0.9, 0.1, len(fractions)))
    figure, width, legend = plots.create_figure(2.7 * len(splits) + 0.4), 0.8 / len(fractions), {}
    panels = figure.subplots(len(splits), len(objectives) or 1, sharey=True, squeeze=False)
    for (i, j), panel in np.ndenumerate(panels):
        objective = objectives[j] if objectives else None
        # Without invariant units, the objectives are equal.
        panel_rows = [
            r for r in rows if r.columns["objective"] == objective or not get_invariant_fraction(r)
        ]
        for x, label_every in enumerate(spacings):
            bar_rows = filter_rows(panel_rows, split=splits[i], label_every=label_every)
            for k, fraction in enumerate(fractions):
                if best := select_best(filter_rows(bar_rows, invariant_share=fraction)):
                    center, error = x - 0.4 + (k + 0.5) * width, compute_std(best.list_scores())
                    legend[f"{fraction:.0%} invariant"] = panel.bar(
                        center, best.compute_mean(), width, yerr=error, color=colors[k]
                    )
            if (best := select_best(bar_rows)) and best.list_scores("raw_accuracy"):
                level = best.compute_mean("raw_accuracy")
                legend["raw pixels"] = panel.hlines(level, x - 0.45, x + 0.45, "crimson", "dashed")
        panel.set_xticks(range(len(spacings)), [f"1 in {spacing}" for spacing in spacings])
        title = f"{objective} objective" if objective else "no coherence"
        panel.set(title=f"{title}, {splits[i]} protocol", xlabel="labeled frames", ylim=(0, 102))
        panel.set_ylabel("accuracy (%)" if j == 0 else "")
    figure.legend(list(legend.values()), list(legend), loc="outside lower center", ncols=8)
    return plots.encode_figure(figure)
