"""Aggregates a sweep's rows over seeds, and selects the best configs."""

import collections
import dataclasses
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from temporal_jax.evaluation.results import Measurement
from temporal_jax.sweeps.rows import SceneRow, SweepRow

_MAX_LABEL_KEYS = 4


@dataclasses.dataclass(frozen=True)
class SeedGroup:
    """One measurement of one config, with a row for each seed."""

    rows: Sequence[SweepRow]

    @property
    def label(self) -> str:
        return format_parameters(self.rows[0].parameters)

    def list_scores(self, name: str = "accuracy") -> list[float]:
        """Returns a score of each seed, or an empty list if any seed lacks it."""
        scores = [row.get_value(name) for row in self.rows]
        return [] if None in scores else scores

    def compute_mean(self, name: str = "accuracy") -> float:
        return statistics.mean(self.list_scores(name))

    def format_score(self, name: str = "accuracy") -> str:
        return format_mean(self.list_scores(name))

    def get_ranking_key(self) -> tuple[int, float]:
        """Ranks configs on generated data: by seed count, then by `selection_accuracy`."""
        return len(self.rows), self.compute_mean("selection_accuracy")


def compute_std(values: Sequence[float]) -> float:
    """Returns the sample standard deviation, or 0 for a single value."""
    return statistics.stdev(values) if len(values) > 1 else 0.0


def format_mean(values: Sequence[float]) -> str:
    """Returns the mean and, for several values, the standard deviation."""
    deviation = f" ± {compute_std(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}" if values else ""


def filter_by_type[M: Measurement](rows: Iterable[SweepRow], kind: type[M]) -> list[SweepRow[M]]:
    return [row for row in rows if isinstance(row.measurement, kind)]


def filter_rows[R: SweepRow](rows: Iterable[R], **values: Any) -> list[R]:
    """Returns the rows whose `get_value` equals `values`, for each keyword."""
    return [row for row in rows if all(row.get_value(k) == v for k, v in values.items())]


def list_distinct(rows: Iterable[SweepRow], name: str) -> list[Any]:
    """Returns the results of `get_value(name)`, in order of first occurrence."""
    return list(dict.fromkeys(row.get_value(name) for row in rows))


def group_rows[R: SweepRow](rows: Iterable[R], get_key: Callable[[R], str]) -> dict[str, list[R]]:
    groups = collections.defaultdict(list)
    for row in rows:
        groups[get_key(row)].append(row)
    return dict(groups)


def group_seeds(rows: Iterable[SweepRow]) -> list[SeedGroup]:
    """Returns a group for each config, given rows of one kind of measurement."""
    groups = group_rows(rows, lambda row: format_parameters(row.parameters))
    return list(map(SeedGroup, groups.values()))


def select_best(rows: Iterable[SceneRow]) -> SeedGroup | None:
    return max(group_seeds(rows), key=SeedGroup.get_ranking_key, default=None)


def label_groups(groups: Sequence[SeedGroup]) -> list[str]:
    """Names each config. In a grid of many keys, a name has only its differences from the first."""
    first, *others = (group.rows[0].parameters for group in groups)
    if len(first) <= _MAX_LABEL_KEYS:
        return [group.label for group in groups]
    changes = ({k: v for k, v in parameters.items() if v != first[k]} for parameters in others)
    return ["the first config", *map(format_parameters, changes)]


def format_parameters(parameters: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in parameters.items()) or "as configured"
