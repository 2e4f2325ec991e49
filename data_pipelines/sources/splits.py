"""Reads split lists: the official ones of UCF101, HMDB51 or Kinetics, or a user's."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.sources import manifests
from data_pipelines.sources.entries import Entry
from data_pipelines.sources.list_syntax import VIDEO_NAME
from data_pipelines.sources.manifests import parse_split
from data_pipelines.videos import SPLIT_NAMES

_UCF = re.compile(r"(train|test)list(\d+)\.txt", re.IGNORECASE)
_HMDB = re.compile(r"(.+)_test_split(\d+)\.txt", re.IGNORECASE)
# HMDB51 marks with 0 the videos that a split leaves out.
_HMDB_SPLITS = {"0": None, "1": "train", "2": "test"}
# The labeled tables among the many files of EPIC-KITCHENS-100 and -55.
_EPIC_KITCHENS = re.compile(r"EPIC_(100_(train|validation)|train_action_labels)\.csv")
_CLASS_INDEX_NAME = re.compile(r"class|label|categor|map", re.IGNORECASE)
_NO_SPLIT = "its name gives no split. Put one of train, val and test in the name, or move the file."


def read_split_lists(path: Path, split_number: int) -> dict[Path, list[Entry]]:
    """Returns the entries of a list; or of the lists in a directory, and in each subdirectory."""
    if not path.exists():
        raise ArgumentError(
            "splits", f"{str(path)!r} does not exist. Set splits to a list or a directory of lists."
        )
    candidates = (
        {path: read_list(path, "train")} if path.is_file() else _read_directory(path, split_number)
    )
    if not any(candidates.values()):
        raise UserError(f"Every video in {str(path)!r} is marked 0. Mark some with 1 or 2.")
    return {location: entries for location, entries in candidates.items() if entries}


def _read_directory(root: Path, split_number: int) -> dict[Path, list[Entry]]:
    paths = sorted(root.glob("[!.~]*")) + sorted(root.glob("[!.]*/[!.~]*"))
    files = [path for path in paths if path.is_file() and "readme" not in path.stem.lower()]
    if official := [file for file in files if _EPIC_KITCHENS.fullmatch(file.name)]:
        files = official
    named = [f for f in files if manifests.is_list(f) and (_parse_number(f) or parse_split(f))]
    numbers = {file: _parse_number(file) for file in named}
    directories = {root, *(file.parent for file in numbers or files)}
    files = [f for f in files if f.parent in directories or f.parent.name.lower() in SPLIT_NAMES]
    for file in files:
        if not numbers or (parse_split(file) and file.stem not in {f.stem for f in named}):
            manifests.check_format(file)
    if not numbers and (entries := _read_segment_tables(list(filter(manifests.is_list, files)))):
        return {root: entries}
    if not numbers:
        raise ArgumentError(
            "splits",
            f"There are no lists of splits in {str(root)!r}. Name them like train.txt and test.csv,"
            " or set splits to one file with a split column.",
        )
    if split_number not in (available := set(filter(None, numbers.values())) or {1}):
        options = ", ".join(map(str, sorted(available)))
        raise ArgumentError(
            "split", f"{str(root)!r} has no split {split_number}. Set split to one of {options}."
        )
    selected = [file for file in numbers if numbers[file] in (None, split_number)]
    candidates: dict[Path, list[Entry]] = {file.parent: [] for file in selected}
    series = {file: (file.parent, re.sub(r"\d+", "", file.stem.lower())) for file in numbers}
    for file in numbers:
        if file in selected:
            candidates[file.parent] += read_list(file)
        elif file.parent in candidates and series[file] not in map(series.get, selected):
            raise UserError(
                f"{str(file)!r} has no counterpart for split {split_number}. Add or move it."
            )
    unassigned = [file for file in files if manifests.is_list(file) and file not in numbers]
    _check_unassigned(unassigned, {e.path for entries in candidates.values() for e in entries})
    return candidates


def _read_segment_tables(files: Sequence[Path]) -> list[Entry]:
    """Returns the rows of all `files` if any is a table of segments, as with one per recording."""
    for file in files:
        with contextlib.suppress(UserError):
            if manifests.read_entries(file)[0].bounds:
                break
    else:
        return []
    documents = {file.with_suffix("") for file in files if file.suffix.lower() == ".eaf"}
    # An export beside its ELAN document would repeat it.
    files = [f for f in files if f.suffix.lower() == ".eaf" or f.with_suffix("") not in documents]
    entries = []
    for file in files:
        if not (rows := read_list(file, SPLIT_NAMES.get(file.parent.name.lower(), "train")))[
            0
        ].bounds:
            raise UserError(f"{str(file)!r} has no segments, unlike the tables beside it. Move it.")
        entries += rows
    return entries


def _check_unassigned(files: Sequence[Path], listed_paths: set[str]) -> None:
    """Raises if one of `files`, whose names give no split, has a video not in `listed_paths`."""
    has_file_names = any(map(VIDEO_NAME.search, listed_paths))
    for file in files:
        may_list_names = not (has_file_names or _CLASS_INDEX_NAME.search(file.stem))
        if may_list_names or VIDEO_NAME.search(file.read_text("utf-8", "replace")):
            for entry in manifests.read_entries(file):
                if entry.path not in listed_paths:
                    raise UserError(f"{entry.location}, lists {entry.path!r}, but {_NO_SPLIT}")


def read_list(file: Path, default_split: str | None = None) -> list[Entry]:
    """Returns entries whose split is from their row, the file's name or `default_split`."""
    entries = manifests.read_entries(file)
    if hmdb := _HMDB.fullmatch(file.name):
        return list(_convert_hmdb_marks(entries, hmdb[1]))
    if _UCF.fullmatch(file.name):
        # Only training lines carry a number, but every line has its class's directory.
        entries = [replace(e, label=e.path.rpartition("/")[0] or e.label) for e in entries]
    split = parse_split(file) or default_split
    if not (split or entries[0].split):
        raise UserError(f"{str(file)!r} has no split column, and {_NO_SPLIT}")
    return [replace(entry, split=entry.split or split) for entry in entries]


def _convert_hmdb_marks(entries: Sequence[Entry], label: str) -> Iterator[Entry]:
    for entry in entries:
        if entry.label not in _HMDB_SPLITS or "/" in entry.path:
            raise UserError(
                f"{entry.location}, has {entry.path!r} with the mark {entry.label or ''!r}. Write a"
                " file name and 0, 1 or 2 as in HMDB51, or name another kind of list test.txt."
            )
        if split := _HMDB_SPLITS[entry.label]:
            yield replace(entry, path=f"{label}/{entry.path}", label=label, split=split)


def _parse_number(file: Path) -> int | None:
    match = _UCF.fullmatch(file.name) or _HMDB.fullmatch(file.name)
    match = match or re.search(r"(split)[_-]?(\d+)", file.name, re.IGNORECASE)
    return int(match[2]) if match else None
