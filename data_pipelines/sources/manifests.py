"""Reads a list file into entries. `docs/reference/lists.md` has the grammar."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from data_pipelines.errors import EmptyListError, UserError
from data_pipelines.sources import boris, elan, list_syntax, list_tables
from data_pipelines.sources.entries import Entry, normalize_label, normalize_path
from data_pipelines.sources.list_syntax import Line, LineError
from data_pipelines.videos import SPLIT_NAMES

MAX_BYTES = 1 << 30
_UNSUPPORTED_SUFFIX = re.compile(r"\.(jsonl?|ndjson|xls[xmb]?|ods|numbers|parquet)", re.IGNORECASE)
_JSON_START = re.compile(r'[\s\[]*(\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*[,\]])')


def is_list(path: Path) -> bool:
    return path.suffix.lower() in (".txt", ".csv", ".tsv", ".list", ".lst", ".eaf")


def check_format(file: Path, text: str = "") -> None:
    """Raises `UserError` if the extension or the `text` of `file` is of an unsupported format."""
    if (is_json := _JSON_START.match(text)) or _UNSUPPORTED_SUFFIX.fullmatch(file.suffix):
        raise UserError(
            f"{str(file)!r} is in {'JSON' if is_json else file.suffix[1:].upper()} format, which is"
            " unsupported. Convert it to a UTF-8 CSV file with the header path,label."
        )


def read_entries(file: Path) -> list[Entry]:
    """Returns an entry for every row, or raises a `UserError` that names an uncertain line."""
    name = repr(str(file))
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"The list {name} is over 1 GB. Give a list of videos.")
    try:
        entries = _parse_file(file, name)
    except LineError as error:
        raise UserError(f"Cannot read the list {name}, {error}") from None
    if not entries:
        raise EmptyListError(f"The list {name} names no videos. Write one on each line.")
    return entries if parse_split(file) else _infer_splits(entries)


def parse_split(file: Path) -> str | None:
    """Returns the split that the name of `file` gives."""
    words = re.findall("[a-z]+", file.stem.lower())
    named = {SPLIT_NAMES.get(word.removesuffix("list")) for word in words} - {None}
    return named.pop() if len(named) == 1 else None


def _parse_file(file: Path, name: str) -> list[Entry]:
    if file.suffix.lower() == ".eaf":
        return elan.parse_document(file.read_bytes(), name, file.stem)
    text = file.read_text("utf-8-sig", "replace")
    check_format(file, text)
    lines, comments = list_syntax.split_lines(text)
    if (entries := boris.parse_export(lines, name, file.stem)) is not None:
        return entries
    if (entries := elan.parse_export(lines, comments, name, file.stem)) is not None:
        return entries
    rows = list_tables.parse_rows(lines, comments)
    return [_create_entry(line, row, name, file.stem) for line, row in rows.items()]


def _create_entry(line: Line, row: list_tables.Row, file_name: str, stem: str) -> Entry:
    values = row.values
    path, alias = normalize_path(values["path"]) if "path" in values else stem, None
    if "stem_start" in values:
        times = values["stem_start"], values["stem_end"]
        if not all(re.fullmatch(r"\d{1,9}(\.00?)?", time) for time in times):
            raise LineError(line, f"the times are {times}; write a whole number of seconds.")
        path, alias = f"{path}_{float(times[0]):06.0f}_{float(times[1]):06.0f}", path
    split = SPLIT_NAMES.get(values.get("split", "").lower())
    if "split" in values and not split:
        raise LineError(line, f"the split is {values['split']!r}; write train, val or test.")
    label, location = normalize_label(values.get("label", "")), f"{file_name}, line {line.number}"
    return Entry(
        path, label, split, alias, location, row.bounds, "path" not in values, row.is_exported
    )


def _infer_splits(entries: Sequence[Entry]) -> list[Entry]:
    """Splits segments by their directories, if those are `train/` and others such as `test/`."""
    if entries[0].split or not entries[0].bounds:
        return list(entries)
    directories = {entry.path: entry.path.split("/")[:-1] for entry in entries}
    levels = zip(*directories.values(), strict=False)
    depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    splits = {
        path: SPLIT_NAMES.get("".join(parts[depth : depth + 1]).lower())
        for path, parts in directories.items()
    }
    if None in splits.values() or "train" not in splits.values():
        return list(entries)
    return [dataclasses.replace(entry, split=splits[entry.path]) for entry in entries]
