"""Expands grids into trials."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from data_pipelines.errors import ArgumentError
from temporal_jax.config.parsing import override_config
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import flatten_config, to_canonical_json
from temporal_jax.tasks.hashing import digest_values

Grid = Mapping[str, Sequence[Any]]
MAX_TRIAL_COUNT = 10_000
_DEFAULT_SEEDS = (0, 1, 2)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run of a sweep. `name` is that of its directory."""

    name: str
    config: Config


@dataclasses.dataclass(frozen=True)
class SweepPlan:
    """A base config, the keys other than `seed` that vary, and the trials in order of seed."""

    base: Config
    keys: Sequence[str]
    trials: Sequence[Trial]

    def get_parameters(self, trial: Trial) -> dict[str, Any]:
        values = flatten_config(trial.config)
        return {key: values.get(key) for key in self.keys}


def create_plan(
    base: Config, grids: Sequence[Grid], fixed_keys: Sequence[str], extra_grid: Grid
) -> SweepPlan:
    """Validates each combination within each of `grids`.

    Args:
        base: The config that the combinations override.
        grids: Those of the config's `get_sweep()`.
        fixed_keys: Removed from `grids`, because `base` has overrides for them.
        extra_grid: Replaces its keys in each of `grids`.
    """
    if conflicts := sorted(extra_grid.keys() & set(fixed_keys)):
        raise ArgumentError("grid", f"{conflicts[0]} has both an override and a grid. Remove one.")
    merged = [{"seed": _DEFAULT_SEEDS, **grid, **extra_grid} for grid in grids or [{}]]
    merged = [{key: grid[key] for key in grid if key not in fixed_keys} for grid in merged]
    for key, values in itertools.chain.from_iterable(grid.items() for grid in merged):
        if key == "encoder.initial_weights":
            raise ArgumentError(
                "grid",
                f"{key} selects the backbone, so it cannot vary. Run a sweep for each model.",
            )
        if not isinstance(values, list | tuple | range) or not values:
            raise ArgumentError(
                "grid", f"The grid has {key}={values!r}. Expected a list of values."
            )
    if (count := sum(math.prod(map(len, grid.values())) for grid in merged)) > MAX_TRIAL_COUNT:
        raise ArgumentError(
            "grid", f"The grid has {count:,} runs. The limit is {MAX_TRIAL_COUNT:,}."
        )

    trials: dict[str, Trial] = {}
    for grid in merged:
        for combination in itertools.product(*grid.values()):
            config = override_config(base, dict(zip(grid, combination, strict=True)))
            parsed = flatten_config(config)
            # The name depends on the combination alone, so a larger grid reuses finished trials.
            name = digest_values({key: parsed.get(key) for key in grid})
            trials.setdefault(to_canonical_json(config), Trial(name, config))
    keys = list(dict.fromkeys(key for grid in merged for key in grid if key != "seed"))
    return SweepPlan(base, keys, sorted(trials.values(), key=lambda trial: trial.config.seed))
