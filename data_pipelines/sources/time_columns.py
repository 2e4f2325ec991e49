"""Finds the columns of a table that give each row's start and end, and their units."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from data_pipelines.sources.entries import Bounds
from data_pipelines.sources.list_syntax import Line, LineError
from data_pipelines.sources.time_values import TimeParser, Unit, check_order

_QUALIFIER = (
    "(?:timestamps?|times?|ts?|clip|seg|segment|action|event|bout|point|idx|index|number|num|in"
    "|h*mmss(?:ms|f+)?|milliseconds?|msecs?|ms|seconds?|secs?|s|frames?)"
)
_ROLE_WORDS = {
    "start": "start|begin|onset|from|first(?=frame)|in(?=point|\\Z)|(?<=\\At)min",
    "end": "end|stop|finish|offset|to|last(?=frame)|out|(?<=\\At)max",
    "duration": "duration|length",
}


class TimeColumn(NamedTuple):
    position: int
    name: str
    unit: Unit


def classify_column(name: str) -> tuple[str, Unit] | None:
    """Returns `start`, `end` or `duration`, and the unit, if `name` gives both."""
    key = re.sub(r"[\W_]", "", name.lower())
    for role, words in _ROLE_WORDS.items():
        if match := re.fullmatch(rf"({_QUALIFIER}{{0,3}})(?:{words})({_QUALIFIER}{{0,3}})", key):
            qualifiers = f"{match[1]} {match[2]}"
            if "frame" in qualifiers:
                return role, "frames"
            if re.search("idx|index|num", qualifiers):  # It may count frames, or anything else.
                return None
            is_milliseconds = re.search("ms|milli", qualifiers) and "mmss" not in qualifiers
            return role, "milliseconds" if is_milliseconds else "seconds"
    return None


def select_time_columns(header: Line, names: Sequence[str]) -> dict[str, TimeColumn]:
    """Returns `start` with `end` or `duration`, or nothing. Times take precedence over frames."""
    by_unit: dict[bool, dict[str, list[TimeColumn]]] = {False: {}, True: {}}
    for position, name in enumerate(names):
        if classified := classify_column(name):
            role, unit = classified
            column = TimeColumn(position, name, unit)
            by_unit[unit == "frames"].setdefault(role, []).append(column)
    for last_role in ("end", "duration"):
        for columns in by_unit.values():
            if "start" not in columns or last_role not in columns:
                continue
            for role in ("start", last_role):
                if len(columns[role]) > 1:
                    pair = " and ".join(repr(column.name) for column in columns[role][:2])
                    raise LineError(header, f"{pair} could both be the {role}. Remove one.")
            first, last = columns["start"][0], columns[last_role][0]
            if first.unit != last.unit:
                pair = f"{first.name!r} and {last.name!r}"
                raise LineError(header, f"{pair} differ in their unit. Name both with one unit.")
            return {"start": first, last_role: last}
    return {}


def parse_bounds(
    columns: Mapping[str, TimeColumn], rows: Mapping[Line, Sequence[str]], separator: str
) -> dict[Line, Bounds]:
    """Returns the bounds of each of `rows`, given the result of `select_time_columns`."""
    first, last = columns.values()
    cells = ((line, row[c.position]) for line, row in rows.items() for c in (first, last))
    parser, bounds = TimeParser(cells if first.unit == "seconds" else ()), {}
    # In a file with commas between its cells, a point is always decimal.
    mark = None if (parser.ambiguous_mark, separator) == (".", ",") else parser.ambiguous_mark
    for line, row in rows.items():
        start, end = (
            parser.parse_time(line, role, row[column.position], column.unit)
            for role, column in columns.items()
        )
        if "duration" in columns:
            end = round(start + end, 9)
        elif "last" in last.name.lower():
            end += 1
        check_order(line, start, end)
        grouped_end = None
        if mark and ":" not in (text := row[last.position]):
            grouped_end = end * 1000 if mark in text else end
        bounds[line] = Bounds(start, end, first.unit == "frames", grouped_end=grouped_end)
    return bounds
