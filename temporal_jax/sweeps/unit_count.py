"""Selects the autoencoder's unit count as its paper does: where reconstruction stops improving."""

from collections.abc import Iterable, Mapping

from temporal_jax.sweeps.results import SeedGroup, format_parameters, group_rows, group_seeds
from temporal_jax.sweeps.rows import SceneRow

# The paper gives no threshold. A smaller relative decrease of the loss is no improvement.
MIN_IMPROVEMENT = 0.05
_UNITS_KEY = "encoder.units"


def select_unit_count(losses: Mapping[int, float]) -> int | None:
    """Returns the smallest unit count whose loss no larger count lowers by `MIN_IMPROVEMENT`.

    Returns None if that is the largest count, because the loss may fall further beyond it.

    >>> select_unit_count({30: 4.0, 60: 2.0, 90: 1.98})
    60
    """
    lowest_loss = min(losses.values())
    count = min(n for n, loss in losses.items() if (1 - MIN_IMPROVEMENT) * loss <= lowest_loss)
    return count if count < max(losses) else None


def group_by_unit_count(rows: Iterable[SceneRow]) -> dict[str, dict[int, SeedGroup]]:
    """Returns each series of configs that differ only in `encoder.units`, by its other values.

    It omits trials without a `validation_reconstruction`, and series with a single unit count.
    """
    # All rows of a trial have the same reconstruction loss.
    trials = {
        row.trial_name: row
        for row in rows
        if _UNITS_KEY in row.parameters and row.measurement.validation_reconstruction is not None
    }
    all_series = {
        label: {group.rows[0].parameters[_UNITS_KEY]: group for group in group_seeds(part)}
        for label, part in group_rows(trials.values(), _format_other_parameters).items()
    }
    return {label: series for label, series in all_series.items() if len(series) > 1}


def _format_other_parameters(row: SceneRow) -> str:
    parameters = {key: value for key, value in row.parameters.items() if key != _UNITS_KEY}
    return format_parameters(parameters)
