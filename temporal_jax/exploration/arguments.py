"""Validates the numeric arguments of search, clustering and the explorer."""

import math
import numbers

from data_pipelines.errors import ArgumentError


def check_count(parameter: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ArgumentError(parameter, f"{parameter}={value!r}. Expected an integer of at least 1.")


def check_seconds(parameter: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ArgumentError(parameter, f"{parameter}={value!r}. Expected at least 0 seconds.")
