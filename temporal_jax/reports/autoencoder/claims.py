"""Tests the paper's three claims against a sweep."""

import itertools
import math
from collections.abc import Sequence

from temporal_jax.reports.autoencoder.tables import get_invariant_fraction
from temporal_jax.reports.render.tables import Table
from temporal_jax.sweeps import results
from temporal_jax.sweeps.results import SeedGroup
from temporal_jax.sweeps.rows import SceneRow

_HEADER = ("Objective", "protocol", "Coherence always helps", "Many labels: mix", "Few labels: all")


def tabulate_claims(rows: Sequence[SceneRow]) -> Table:
    """Returns a row for each objective and protocol that has all three kinds of model."""
    spacings = sorted(results.list_distinct(rows, "label_every"))
    objectives = sorted(results.list_distinct(rows, "objective"))
    splits = sorted(results.list_distinct(rows, "split"), reverse=True)
    cells: list[Sequence[str]] = [_HEADER]
    for objective, split in itertools.product(objectives, splits):
        linear = results.filter_rows(rows, split=split, classifier="linear")
        models = [
            _select_models(results.filter_rows(linear, label_every=k), objective) for k in spacings
        ]
        if all(len(groups) == 3 for groups in models):
            gains = [
                _compare_groups(max(coherent, key=SeedGroup.get_ranking_key), baseline)
                for baseline, *coherent in models
            ]
            (_, mixed, invariant), (_, few_label_mixed, few_label_invariant) = models[0], models[-1]
            differences = (
                min(gains),
                _compare_groups(mixed, invariant),
                _compare_groups(few_label_invariant, few_label_mixed),
            )
            verdicts = (f"{('no', 'unclear', 'yes')[s + 1]} ({d:+.1f})" for s, d in differences)
            cells.append([objective, split, *verdicts])
    caption = (
        "Linear classifier. Each cell is a difference in points: coherence minus none, where it"
        " helps least clearly; the best mix minus all-invariant, with the most labels; and the"
        " reverse, with the fewest. Within two standard errors over seeds, it is unclear."
    )
    return Table(caption, cells)


def _select_models(rows: Sequence[SceneRow], objective: str) -> list[SeedGroup]:
    """Returns the best model without coherence, the best mix and the best all-invariant one."""
    objective_rows = results.filter_rows(rows, objective=objective)
    candidates = (
        results.filter_rows(rows, invariant_share=0),
        [row for row in objective_rows if 0 < get_invariant_fraction(row) < 1],
        results.filter_rows(objective_rows, invariant_share=1),
    )
    return list(filter(None, map(results.select_best, candidates)))


def _compare_groups(a: SeedGroup, b: SeedGroup) -> tuple[int, float]:
    """Returns the sign of `a - b` if that is significant, or else 0, and the difference."""
    difference = a.compute_mean() - b.compute_mean()
    variance = sum(results.compute_std(g.list_scores()) ** 2 / len(g.rows) for g in (a, b))
    is_significant = abs(difference) > 2 * math.sqrt(variance) and min(len(a.rows), len(b.rows)) > 1
    return int(math.copysign(is_significant, difference)), difference
