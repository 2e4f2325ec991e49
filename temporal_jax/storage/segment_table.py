"""Writes a `path,start,end,label` table, which can be corrected and read back as data."""

import itertools
import logging
import math
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from etils import epath

from data_pipelines import file_io
from data_pipelines.errors import ArgumentError
from temporal_jax.storage import output_files
from temporal_jax.storage.csv_writer import format_csv

# A spreadsheet evaluates `=a.mp4`, and a list reader takes `#a.mp4` or `frames` for a comment.
_UNAMBIGUOUS_PATH = re.compile(r"\.\./|\w.*[./]")
# A list is UTF-8, has one row on each line, and reads a backslash as a directory separator.
_UNSUPPORTED_CHARACTER = re.compile("[\n\r\\\\\ud800-\udfff]")
_log = logging.getLogger(__name__)


class SegmentRow(NamedTuple):
    """One row of a segment table.

    Attributes:
        path: The recording, as an absolute path or relative to the working directory.
        start, end: The bounds, in seconds from its first frame. If every row ends at infinity, the
            table lists whole videos, without these columns.
        label: The class or cluster.
        probability: A classifier's confidence in `label`.
    """

    path: str
    start: float
    end: float
    label: str
    probability: float | None = None


def write_segment_table(file: epath.PathLike, rows: Iterable[SegmentRow], overwrite: bool) -> None:
    """Writes `rows`. Tables are corrected by hand, so replacing other content needs `overwrite`."""
    file = file_io.resolve_path(file)
    output_files.create_parent_directory(file)
    content = format_segment_table(rows, file.parent).encode()
    with file_io.translate_os_errors("read", file):
        if not overwrite and file.exists() and file.read_bytes() != content:
            raise ArgumentError(
                "overwrite",
                f"{str(file)!r} exists with other content, which may be manual corrections. Choose"
                " another path, or set overwrite.",
            )
    file_io.write_bytes_atomically(file, content)


def format_segment_table(rows: Iterable[SegmentRow], directory: epath.PathLike) -> str:
    """Returns the CSV text of a table in `directory`, with times to the millisecond."""
    rows = list(rows)
    paths = {path: format_table_path(path, directory) for path in {row.path for row in rows}}
    if unsupported := sorted(filter(_UNSUPPORTED_CHARACTER.search, paths.values())):
        _log.warning(
            "The table cannot be read back as data, because %r has a line break, a backslash or"
            " bytes that are not UTF-8. Rename it.",
            unsupported[0],
        )
    has_times = not rows or any(math.isfinite(row.end) for row in rows)
    has_probabilities = any(row.probability is not None for row in rows)
    is_included = True, has_times, has_times, True, has_probabilities
    cells = (
        (paths[path], f"{start:.3f}", f"{end:.3f}", label, None if p is None else f"{p:.4f}")
        for path, start, end, label, p in rows
    )
    return format_csv(itertools.compress(row, is_included) for row in (SegmentRow._fields, *cells))


def format_table_path(path: str, directory: epath.PathLike) -> str:
    """Returns `path` relative to a table's `directory` if they are in one tree, else absolute."""
    path, directory = file_io.get_absolute_path(path), file_io.get_absolute_path(directory or ".")
    if file_io.is_remote(path) or file_io.is_remote(directory):
        return path
    relative = os.path.relpath(path, directory)
    # After a symbolic link, `..` leads to the parent of the link's target.
    is_same_file = os.path.realpath(os.path.join(directory, relative)) == os.path.realpath(path)
    if not is_same_file or os.path.commonpath([path, directory]) == "/" or relative[0] == "~":
        return path
    return relative if _UNAMBIGUOUS_PATH.match(relative) else f"./{relative}"
