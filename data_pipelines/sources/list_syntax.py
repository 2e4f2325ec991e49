"""Splits a list into lines and cells. A row is one line, so a quote cannot hide other rows."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from data_pipelines.sources.directories import EXTENSION

DELIMITERS = "\t;,|"
NUMBER = r"-?\d+(?:[.:]\d+)*"
VIDEO_NAME = re.compile(rf"(?i:{EXTENSION})(?=[\s\"',;|]|\Z)")
# Some HMDB51 names start with `#`, as do a spreadsheet's error values and row number column.
_COMMENT = re.compile(rf"\s*#+ |#(?![{DELIMITERS}]|REF!|NAME\?|.*{VIDEO_NAME.pattern})")
_FILE_ROW = re.compile(rf'(?!")(.*?{EXTENSION})(\s.*|)', re.IGNORECASE)
_DIRECTORY_ROW = re.compile(rf'(?!")(.*?\S)((?:\s+{NUMBER})*)')


class Line(NamedTuple):
    number: int
    text: str


class LineError(Exception):
    def __init__(self, line: Line, problem: str) -> None:
        super().__init__(f"line {line.number} ({line.text[:200]!r}): {problem}")


def split_lines(text: str) -> tuple[list[Line], list[Line]]:
    """Returns the lines that have content, and the comments."""
    lines: list[Line] = []
    comments: list[Line] = []
    for number, line_text in enumerate(text.split("\n"), 1):
        line = Line(number, line_text.strip(" \ufeff\xa0"))
        if re.search("[\0\x1b\ufffd]", line.text):
            raise LineError(line, "it is not plain UTF-8 text. Save it as UTF-8.")
        if line.text.strip().strip(f' "{DELIMITERS}'):
            (comments if _COMMENT.match(line.text) else lines).append(line)
    return lines, comments


def detect_separator(lines: Sequence[Line]) -> str:
    """Returns the separator of a list without a header. File names may contain delimiters."""
    files = [line for line in lines if VIDEO_NAME.search(line.text)]
    if files and (match := re.search(rf'(?i){EXTENSION}"? *([{DELIMITERS}])', files[0].text)):
        return match[1]
    texts = [re.sub(r'"[^"]*"', "", line.text) for line in files or lines]
    quantifier = all if files else any
    return next((d for d in DELIMITERS if quantifier(d in text for text in texts)), " ")


def split_cells(line: Line, separator: str, min_count: int = 1) -> list[str]:
    """Splits `line` outside quotes, and drops trailing empty cells beyond `min_count`."""
    # The strict reader rejects spaces after a closing quote.
    text = re.sub(rf'(?<!")" +(?=[{separator}])', '"', line.text) if '"' in line.text else line.text
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise LineError(
            line, "a quote does not close with its cell. Close it on this line."
        ) from None
    while len(cells) > min_count and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def split_row(line: Line, separator: str, roles: Sequence[str]) -> list[str]:
    """Splits a row under a header whose columns have `roles`, or without one if that is empty."""
    if separator != " " or (roles and roles[0] != "path"):
        return split_cells(line, separator, len(roles) or 1)
    # Between spaces, a leading path extends to its extension, or else to the trailing numbers.
    match = _FILE_ROW.fullmatch(line.text) or (not roles and _DIRECTORY_ROW.fullmatch(line.text))
    cells = [match[1], *split_cells(line._replace(text=match[2]), " ", 0)] if match else []
    cells = cells or split_cells(line, " ")
    if not roles and not all(re.fullmatch(NUMBER, cell) for cell in cells[1:]):
        roles = ("path", "label")
    # The label takes the spare words, unless another value could contain them.
    is_path_delimited = match or line.text[0] == '"'
    if is_path_delimited and "label" in roles and all(roles) and len(cells) > len(roles):
        start = roles.index("label")
        end = start + 1 + len(cells) - len(roles)
        if (label := " ".join(cells[start:end])) in " ".join(line.text.split()):
            cells[start:end] = [label]
    return cells
