"""Tables, for the terminal and for pages."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """A caption and cells. The first row is the header."""

    caption: str
    cells: Sequence[Sequence[str]]

    def __str__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in self.cells
        ]
        return "\n".join([self.caption, "", *lines])


def format_tables(tables: Iterable[Table]) -> str:
    return "\n\n".join(map(str, tables))
