"""CSV text that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable
from typing import Any


def format_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_format_cell, row) for row in rows)
    return text.getvalue().encode(errors="backslashreplace").decode()  # Names may not be UTF-8.


def _format_cell(value: Any) -> Any:
    """Escapes text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
