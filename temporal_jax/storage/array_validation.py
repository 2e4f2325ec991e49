"""Checks that stored arrays are exactly those that a network needs."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from data_pipelines.errors import UserError


def validate_arrays(
    actual: Mapping[str, Any], expected: Mapping[str, Any], subject: str, remedy: str
) -> None:
    """Raises unless two nested dicts have equal names, shapes and dtypes.

    The message starts with `subject`, names the first difference of each kind, and ends with
    `remedy`.
    """
    leaves = traverse_util.flatten_dict(actual, sep="/").items()
    arrays = {name: leaf for name, leaf in leaves if isinstance(leaf, np.ndarray | jax.Array)}
    shapes = traverse_util.flatten_dict(expected, sep="/")
    pairs = [(name, arrays[name], leaf) for name, leaf in shapes.items() if name in arrays]
    differences = [
        [f"has no {n} of shape {leaf.shape}" for n, leaf in shapes.items() if n not in arrays],
        [f"has {n} of shape {a.shape}, not {b.shape}" for n, a, b in pairs if a.shape != b.shape],
        [f"has {n} as {a.dtype}, not {b.dtype}" for n, a, b in pairs if a.dtype != b.dtype],
        [f"has an unexpected {name}" for name in arrays if name not in shapes],
    ]
    clauses = [d[0] + (f" (and {len(d) - 1} more)" if d[1:] else "") for d in differences if d]
    if clauses:
        raise UserError(f"{subject} does not fit the config: it {'; it '.join(clauses)}. {remedy}")
