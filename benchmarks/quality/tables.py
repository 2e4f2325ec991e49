"""The tables of the quality benchmark."""

from collections.abc import Iterator, Mapping

import numpy as np
import scipy

from benchmarks.quality.recipes import EFFECTS
from benchmarks.quality.scoring import Scores
from temporal_jax.reports.render.tables import Table
from temporal_jax.sweeps.results import format_mean

# By recipe, data set and seed.
type Results = Mapping[str, Mapping[str, Mapping[int, Scores]]]
METRICS = {
    "validation": "Linear top-1, cross-validated on the training split",
    "top1": "Top-1 on the test split, of the linear probe or the fine-tuned classifier",
    "knn": "k-NN top-1 on the test split",
    "few_labels": "Linear top-1 on the test split, with five labels a class",
}


def create_tables(results: Results, metrics: list[str]) -> Iterator[Table]:
    data_names = list(next(iter(results.values())))
    for metric in metrics:
        rows = [["Recipe", *data_names]]
        for name, by_data in results.items():
            columns = [[s[metric] for s in by_data[d].values() if metric in s] for d in data_names]
            if any(columns):
                rows.append([name, *(format_mean(x) if x else "" for x in columns)])
        yield Table(f"{METRICS[metric]} (%): mean and standard deviation over seeds.", rows)
    rows = [["Effect", *metrics]]
    for effect, (first, second) in EFFECTS.items():
        if first in results and second in results:
            cells = [format_effect(results[first], results[second], metric) for metric in metrics]
            rows += [[effect, *cells]] if any(cells) else []
    yield Table("Mean differences over pairs of one data set and seed, with 95% intervals.", rows)


def format_effect(
    first: Mapping[str, Mapping[int, Scores]],
    second: Mapping[str, Mapping[int, Scores]],
    metric: str,
) -> str:
    """Uses Student's interval over the pairs, which includes the variation between data sets."""
    differences = [
        scores[metric] - other[metric]
        for data, by_seed in first.items()
        for seed, scores in by_seed.items()
        if metric in scores and metric in (other := second[data].get(seed, {}))
    ]
    if len(differences) < 2:
        return ""
    radius = scipy.stats.t.ppf(0.975, len(differences) - 1) * scipy.stats.sem(differences)
    return f"{np.mean(differences):+.1f} ± {radius:.1f} (n={len(differences)})"
