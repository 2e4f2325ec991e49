"""Reads the tabular and the aggregated events that BORIS exports, in its versions 7 to 9."""

import collections
import contextlib
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from data_pipelines.sources import list_syntax
from data_pipelines.sources.entries import Bounds, Entry, Playlist, normalize_label, normalize_path
from data_pipelines.sources.list_syntax import Line, LineError
from data_pipelines.sources.time_values import TimeParser, check_order
from data_pipelines.videos import SPLIT_NAMES

_MAX_HEADER_BLOCK_LINES = 500
_MEDIA_COLUMNS = ("mediafilename", "mediafilepath", "mediafile")
_STATUS_COLUMNS = ("status", "behaviortype")
_TIME_COLUMNS = ("time", "starts", "stops")
_STATE_KEY = re.compile(r"(observationid|subject|behavior|modifiers?\d*)\Z")
_NO_MEDIA = ("", "NA", "LIVE", "Not found")
Row = Mapping[str, str]


class _Event(NamedTuple):
    line: Line
    row: Row
    start: float
    end: float


def parse_export(lines: Sequence[Line], file_name: str, stem: str) -> list[Entry] | None:
    """Returns an entry for each event, or None if `lines` are not a BORIS export."""
    if not (header := _find_header(lines)):
        return None
    index, separator, keys = header
    block = [list_syntax.split_cells(line, separator, 2) for line in lines[:index]]
    rows = _split_rows(lines[index], lines[index + 1 :], separator, keys)
    cells = [(line, row[key]) for line, row in rows.items() for key in _TIME_COLUMNS if key in row]
    parser = TimeParser(cells)
    observations = collections.defaultdict(list)
    for event in (_read_aggregated if "starts" in keys else _pair_events)(rows, parser):
        observations[event.row.get("observationid", "")].append(event)
    entries = []
    for name, events in observations.items():
        playlist, offset = _find_playlist(events, block), _read_offset(events[0], block)
        path = playlist.paths[0] if playlist else name if len(observations) > 1 else stem
        for line, row, start, end in events:
            if (start := round(start - offset, 9)) < 0:
                raise LineError(line, f"the event precedes the time offset, {offset:g} s.")
            split = SPLIT_NAMES.get(row.get("split", "").lower())
            if "split" in row and not split:
                raise LineError(line, f"the split is {row['split']!r}; write train, val or test.")
            end = round(end - offset, 9)
            entries.append(
                Entry(
                    path,
                    normalize_label(row["behavior"]),
                    split,
                    location=f"{file_name}, line {line.number}",
                    bounds=Bounds(start, end, is_point=start == end, playlist=playlist),
                    is_path_inferred=not playlist,
                    is_exported=True,
                )
            )
    return entries


def _find_header(lines: Sequence[Line]) -> tuple[int, str, list[str]] | None:
    for index, line in enumerate(lines[:_MAX_HEADER_BLOCK_LINES]):
        for separator in list_syntax.DELIMITERS if "behavior" in line.text.lower() else "":
            with contextlib.suppress(LineError):
                keys = list(map(_normalize_key, list_syntax.split_cells(line, separator)))
                has_status = not set(keys).isdisjoint(_STATUS_COLUMNS)
                is_marked = not set(keys).isdisjoint(_MEDIA_COLUMNS) or "observationid" in keys
                has_times = {"starts", "stops"} <= set(keys) or ("time" in keys and has_status)
                if "behavior" in keys and has_times and is_marked and "path" not in keys:
                    return index, separator, keys
    return None


def _normalize_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _split_rows(
    header: Line, lines: Sequence[Line], separator: str, keys: Sequence[str]
) -> dict[Line, Row]:
    rows: dict[Line, Row] = {}
    for line in lines:
        if line.text == header.text:
            continue
        cells = list_syntax.split_cells(line, separator, len(keys))
        if len(cells) != len(keys):
            problem = f"it has {len(cells)} cell(s), and the header has {len(keys)}."
            raise LineError(line, f"{problem} Keep one export in a file, and no other text.")
        rows[line] = row = dict(zip(keys, cells, strict=True))
        if not row["behavior"]:
            raise LineError(line, "it has no behavior. Write one, or remove the row.")
        # Paths stay as they are. These cells are compared between rows.
        row |= {k: unicodedata.normalize("NFC", v) for k, v in row.items() if _STATE_KEY.match(k)}
    return rows


def _get_cell(row: Row, keys: Sequence[str]) -> str:
    return next((row[key] for key in keys if key in row), "")


def _read_aggregated(rows: Mapping[Line, Row], parser: TimeParser) -> Iterator[_Event]:
    for line, row in rows.items():
        start = end = parser.parse_time(line, "start", row["starts"])
        if row.get("behaviortype", "").upper() != "POINT":
            end = parser.parse_time(line, "stop", row["stops"])
        if end != start:
            check_order(line, start, end)
        yield _Event(line, row, start, end)


def _pair_events(rows: Mapping[Line, Row], parser: TimeParser) -> Iterator[_Event]:
    """Pairs each START with the next STOP of its observation, subject, behavior and modifiers."""
    started: dict[tuple[str, ...], _Event] = {}
    for line, row in rows.items():
        time = parser.parse_time(line, "time", row["time"])
        status, behavior = _get_cell(row, _STATUS_COLUMNS).upper(), row["behavior"]
        state = tuple(value for key, value in row.items() if _STATE_KEY.match(key))
        if status == "POINT":
            yield _Event(line, row, time, time)
        elif status == "START":
            if state in started:
                raise _create_unpaired_error(started[state])
            started[state] = _Event(line, row, time, time)
        elif status != "STOP":
            raise LineError(line, f"the status is {status!r}. Write START, STOP or POINT.")
        elif event := started.pop(state, None):
            if time != event.start:
                check_order(line, event.start, time)
            yield event._replace(end=time)
        else:
            raise LineError(line, f"{behavior!r} stops without a START. Fix the unpaired event.")
    if started:
        raise _create_unpaired_error(next(iter(started.values())))


def _create_unpaired_error(event: _Event) -> LineError:
    problem = f"{event.row['behavior']!r} starts without a STOP."
    return LineError(event.line, f"{problem} Fix the unpaired event.")


def _read_offset(event: _Event, block: Sequence[Sequence[str]]) -> float:
    """Returns the seconds that BORIS added to the media's times."""
    values = (cells[1] for cells in block if _normalize_key(cells[0]) == "timeoffsets")
    text = event.row.get("timeoffsets") or next(values, "") or "0"
    if (offset := _parse_number(text)) is None:
        raise LineError(event.line, f"the time offset is {text!r}. Write it in seconds.")
    return offset


def _parse_number(text: str) -> float | None:
    is_number = re.fullmatch(r"-?\d{1,12}([.,]\d+)?", text.strip())
    return float(text.replace(",", ".")) if is_number else None


def _find_playlist(events: Sequence[_Event], block: Sequence[Sequence[str]]) -> Playlist | None:
    """Returns the first player's files, or None for a live observation."""
    row = events[0].row
    source = row.get("source") or _get_cell(row, _MEDIA_COLUMNS)
    if match := re.match(r"(?i)player #\d+: *(.*?)[ |;]*(?=player #\d+:|\Z)", source):
        paths = tuple(normalize_path(path.strip()) for path in match[1].split(";"))
        texts = row.get("mediadurations", "").partition("|")[0].split(";")
        durations = tuple(filter(None, map(_parse_number, texts)))
        return Playlist(paths, durations if len(durations) == len(paths) else ())
    if listed := [cells[1] for cells in block if _normalize_key(cells[0]) == "player1"]:
        return Playlist(tuple(map(normalize_path, listed)))
    # Only the files in which an event starts are named.
    names = (_get_cell(e.row, _MEDIA_COLUMNS) for e in sorted(events, key=lambda e: e.start))
    named = dict.fromkeys(itertools.filterfalse(_NO_MEDIA.__contains__, names))
    total = _parse_number(row.get("totallength", ""))
    return Playlist(tuple(map(normalize_path, named)), (), total) if named else None
