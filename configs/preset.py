"""The `Preset` type: a named config with an optional sweep."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

# Maps dotted config keys to their values. A sweep runs the Cartesian product of each grid.
type Grid = dict[str, Sequence[Any]]


@dataclasses.dataclass(frozen=True)
class Preset:
    """A built-in config. As a decorator, it wraps a documented function that creates one."""

    _create_config: Callable[[], ConfigDict]
    _create_sweep: Callable[[], list[Grid]] = list

    @property
    def description(self) -> str:
        """The docstring of the wrapped function. Its first line is the summary."""
        return inspect.getdoc(self._create_config) or ""

    def get_config(self) -> ConfigDict:
        """Returns a new, locked config."""
        return self._create_config().lock()

    def get_sweep(self) -> list[Grid]:
        """Returns the grids that `temporal-jax sweep` runs; empty if the preset has none."""
        return self._create_sweep()


def attach_sweep(create_sweep: Callable[[], list[Grid]]) -> Callable[[Preset], Preset]:
    """Returns a decorator that makes `create_sweep` the source of a preset's grids."""
    return lambda preset: dataclasses.replace(preset, _create_sweep=create_sweep)
