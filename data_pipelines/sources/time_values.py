"""Parses the times in a table's cells, and refuses ambiguous ones."""

import re
from collections.abc import Iterable
from typing import Literal

from data_pipelines.sources.list_syntax import Line, LineError

Unit = Literal["seconds", "milliseconds", "frames"]
_CLOCK = re.compile(r"(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]?\d(?:[.,]\d+)?)", re.ASCII)
# Its separator may be a decimal mark, or group thousands.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_LAST_MARK = re.compile(r"([.,])\d+(?:[eE][+-]?\d+)?(?: ?s)?\Z")
_MAX_DIGITS = 12
AMBIGUITY = "may have decimals or thousands. Write it as 1234.0 or 1.2340, or as h:mm:ss.fff."


class TimeParser:
    """Parses the times of one table, all of which have one decimal mark.

    Attributes:
        ambiguous_mark: The only mark in `cells`, if it could also group thousands in every one.
    """

    def __init__(self, cells: Iterable[tuple[Line, str]]) -> None:
        """`cells` are all of the table's cells in seconds, with their lines."""
        self._mark, is_certain = _detect_decimal_mark(list(cells))
        self.ambiguous_mark = None if is_certain else self._mark
        grouping, mark = "[ \xa0\u202f'" + ("," if self._mark == "." else ".") + "]", self._mark
        self._number = re.compile(
            rf"([1-9]\d{{0,2}}(?:{grouping}\d{{3}}){{1,3}}|\d{{0,{_MAX_DIGITS}}})"
            rf"(?:[{mark}](\d*))?([eE][+-]?\d{{1,2}})?(?: ?s)?",
            re.ASCII,
        )

    def parse_time(self, line: Line, name: str, text: str, unit: Unit = "seconds") -> float:
        """Returns the value of the cell `name`: a frame index, or else seconds."""
        if not text:
            raise LineError(line, f"the {name} is empty. Write a time, or remove the row.")
        magnitude = text[1:] if text[0] in "+-\u2212" else text
        if unit == "seconds":
            value, expected = self._parse_seconds(magnitude), "seconds, or [h:]mm:ss.fff"
        else:
            value, expected = _parse_count(magnitude, unit), f"a plain number of {unit}"
        if value is None:
            raise LineError(line, f"the {name} is {text!r}. Write {expected}.")
        if value and text[0] in "-\u2212":
            raise LineError(line, f"the {name}, {text}, is negative. Count from the first frame.")
        return round(value, 9)

    def _parse_seconds(self, text: str) -> float | None:
        if clock := _CLOCK.fullmatch(text):
            hours, minutes, seconds = clock.groups("0")
            return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
        if not (match := self._number.fullmatch(text)) or not (match[1] or match[2]):
            return None
        whole, fraction, exponent = match.groups("")
        return float(f"0{re.sub('[^0-9]', '', whole)}.{fraction}0{exponent}")


def check_order(line: Line, start: float, end: float) -> None:
    """Raises unless `start` is before `end`."""
    if end <= start:
        problem = "is empty" if end == start else "is reversed"
        raise LineError(
            line, f"the segment from {start:.10g} to {end:.10g} {problem}. Put end after start."
        )


def _parse_count(text: str, unit: Unit) -> float | None:
    fraction = r"0{1,2}" if unit == "frames" else r"\d+"
    pattern = rf"\d{{1,{_MAX_DIGITS}}}([.,]{fraction})?"
    if not re.fullmatch(pattern, text, re.ASCII) or _AMBIGUOUS.fullmatch(text):
        return None
    return float(text.replace(",", ".")) / (1 if unit == "frames" else 1000)


def _detect_decimal_mark(cells: list[tuple[Line, str]]) -> tuple[str, bool]:
    """Returns the mark, and whether it is certain."""
    certain: dict[str, tuple[Line, str]] = {}
    ambiguous: dict[str, tuple[Line, str]] = {}
    for line, text in cells:
        if (match := _LAST_MARK.search(text)) and ":" not in text:
            marks = ambiguous if _AMBIGUOUS.fullmatch(text.rstrip(" s")) else certain
            marks.setdefault(match[1], (line, text))
    if len(marks := certain or ambiguous) > 1:
        (_, first), (line, second) = marks.values()
        raise LineError(line, f"the times {first!r} and {second!r} differ in their decimal mark.")
    mark = next(iter(marks), ".")
    # Only a number with both marks shows that the other one groups thousands.
    has_grouping = any("." in text and "," in text for _, text in cells)
    if not has_grouping and (other := ambiguous.get("," if mark == "." else ".")):
        raise LineError(other[0], f"the time {other[1]!r} {AMBIGUITY}")
    return mark, bool(certain) or not ambiguous
