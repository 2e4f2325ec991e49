"""Selects parameters by glob patterns over their paths."""

import fnmatch
from collections.abc import Sequence


def split_patterns(patterns: str) -> list[str]:
    return [pattern.strip("/") for pattern in patterns.replace(",", " ").split()]


def matches_path(patterns: str, path: Sequence[str]) -> bool:
    """Whether any of the comma-separated `patterns` matches `path` or one of its modules."""
    prefixes = ["/".join(path[:length]) for length in range(1, len(path) + 1)]
    return any(
        fnmatch.fnmatchcase(prefix, pattern)
        for pattern in split_patterns(patterns)
        for prefix in prefixes
    )
