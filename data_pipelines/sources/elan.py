"""Reads ELAN's annotation files, and its tab-delimited exports with or without a header."""

import contextlib
import logging
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from data_pipelines.errors import UserError
from data_pipelines.sources import list_syntax, time_columns
from data_pipelines.sources.entries import Bounds, Entry, normalize_label, normalize_path
from data_pipelines.sources.list_syntax import VIDEO_NAME, Line, LineError
from data_pipelines.sources.time_columns import TimeColumn
from data_pipelines.sources.time_values import Unit

_MEDIA_LINE = re.compile(r'"?#(.+?) -- offset: (-?\d+)')
# The names of the formats are the same in every language.
_TIME_NAME = re.compile(r"(?i)(.+) - (hh:mm:ss\.ms|ss\.msec|msec|PAL.*|NTSC.*)")
_UNITS: dict[str, Unit] = {"hh:mm:ss.ms": "seconds", "ss.msec": "seconds", "msec": "milliseconds"}
# In ELAN's English, German, French, Spanish, Portuguese, Dutch and Swedish.
_ROLE_NAMES = {
    "start": re.compile(r"(?i)begin|start|anfang|d[eé]part|d[eé]but|in[ií]ci"),
    "end": re.compile(r"(?i)\b(end|eind|fi[nm]|slut)"),
    "duration": re.compile(r"(?i)duu?r|dauer|varaktighet"),
}
_CELL_KINDS = {
    "integer": re.compile(r"\d+"),
    "decimal": re.compile(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?"),
    "clock": re.compile(r"-?\d+:\d\d:\d\d([.,]\d+)?"),
    "timecode": re.compile(r"\d+:\d\d:\d\d[:;]\d\d"),
}
_MAX_TITLES, _SAMPLE_ROW_COUNT = 50, 200
_log = logging.getLogger(__name__)


class _Layout(NamedTuple):
    """The columns of an export.

    Attributes:
        values: The tier of each column of annotations; empty where `tier` gives it.
        tier: The column of tier names, if there is one.
    """

    times: dict[str, TimeColumn]
    values: Mapping[int, str]
    tier: int | None = None

    def list_values(self, cells: Sequence[str]) -> list[tuple[str, str]]:
        """Returns the tier and the text of each annotation in a row, and at least one."""
        tier = "" if self.tier is None else cells[self.tier]
        pairs = [(name or tier, cells[position]) for position, name in self.values.items()]
        return pairs if len(pairs) == 1 else [pair for pair in pairs if pair[1]] or [("", "")]


class _Annotation(NamedTuple):
    location: str
    tier: str
    value: str
    bounds: Bounds
    media: str
    document: str


def parse_export(
    lines: Sequence[Line], comments: Sequence[Line], file_name: str, stem: str
) -> list[Entry] | None:
    """Returns an entry for each annotation, or None if `lines` are not an ELAN export."""
    media_lines = {x: match for x in (*lines, *comments) if (match := _MEDIA_LINE.match(x.text))}
    body = [line for line in lines if line not in media_lines]
    if not (table := _split_with_header(body) or _split_without_header(body, bool(media_lines))):
        return None
    layout, rows = table
    bounds = time_columns.parse_bounds(layout.times, rows, ",")  # ELAN never groups thousands.
    annotations, media, is_after_row = [], "", False
    for line in sorted([*media_lines, *rows]):
        if match := media_lines.get(line):
            media, is_after_row = "" if is_after_row else media, False
            if not media and VIDEO_NAME.search(match[1]):
                media = _parse_url(match[1])
                if int(match[2]):
                    problem = "the video has an offset, which the times may or may not include."
                    raise LineError(line, f"{problem} Give the .eaf file in place of the export.")
            continue
        cells, is_after_row = rows[line], True
        document = next((cell for cell in cells if cell.lower().endswith(".eaf")), "")
        location = f"{file_name}, line {line.number}"
        for tier, value in layout.list_values(cells):
            annotations.append(_Annotation(location, tier, value, bounds[line], media, document))
    return _create_entries(annotations, file_name, stem)


def parse_document(content: bytes, file_name: str, stem: str) -> list[Entry]:
    """Returns an entry for each time-aligned annotation of an `.eaf` file."""
    try:
        return _create_entries(list(_read_annotations(content, file_name)), file_name, stem)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{file_name} is not an ELAN file ({error}). Save it again.") from None


def _read_annotations(content: bytes, file_name: str) -> Iterator[_Annotation]:
    root, media, origin = ElementTree.fromstring(content), "", 0
    for descriptor in root.iter("MEDIA_DESCRIPTOR"):
        url = descriptor.get("RELATIVE_MEDIA_URL") or descriptor.get("MEDIA_URL", "")
        if not media and VIDEO_NAME.search(url):
            media, origin = _parse_url(url), int(descriptor.get("TIME_ORIGIN", 0))
    slots = {slot.get("TIME_SLOT_ID"): slot.get("TIME_VALUE") for slot in root.iter("TIME_SLOT")}
    for tier in root.iter("TIER"):
        for element in tier.iter("ALIGNABLE_ANNOTATION"):
            location = f"{file_name}, annotation {element.get('ANNOTATION_ID')}"
            times = [slots[element.get(f"TIME_SLOT_REF{index}")] for index in (1, 2)]
            if None in times:
                raise UserError(f"{location}, is not aligned in time. Align or remove it.")
            start, end = ((int(time or 0) + origin) / 1000 for time in times)
            if not 0 <= start < end:
                raise UserError(f"{location}, is from {start} to {end} s. Put end after start.")
            value, name = element.findtext("ANNOTATION_VALUE", ""), tier.get("TIER_ID", "")
            yield _Annotation(location, name, value, Bounds(start, end), media, "")


def _create_entries(annotations: Sequence[_Annotation], file_name: str, stem: str) -> list[Entry]:
    if len(tiers := list(dict.fromkeys(a.tier for a in annotations if a.value.strip()))) > 1:
        _log.warning(
            "%s has %d tiers, such as %r and %r, and the annotations of all become classes. To"
            " use one tier, export only that.",
            *(file_name, len(tiers), *tiers[:2]),
        )
    # Media lines that all precede the rows do not say which document each belongs to.
    has_media = len({a.media for a in annotations}) >= len({a.document for a in annotations})
    entries = []
    for location, tier, value, bounds, media, document in annotations:
        media = media if has_media else ""
        entries.append(
            Entry(
                media or (PurePosixPath(normalize_path(document)).stem if document else stem),
                normalize_label(value) or normalize_label(tier),
                location=location,
                bounds=bounds,
                is_path_inferred=not media,
                is_exported=True,
            )
        )
    return entries


def _parse_url(url: str) -> str:
    path = re.sub(r"\Afile:(//(?=/))?", "", url)
    return normalize_path(urllib.parse.unquote(path))


def _split_with_header(lines: Sequence[Line]) -> tuple[_Layout, dict[Line, list[str]]] | None:
    for index, header in enumerate(lines[:_MAX_TITLES]):
        for separator in list_syntax.DELIMITERS if " - " in header.text else "":
            names: list[str] = []
            with contextlib.suppress(LineError):
                names = list_syntax.split_cells(header, separator)
            if sum(bool(_TIME_NAME.fullmatch(name)) for name in names) < 2:
                continue
            body = [line for line in lines[index + 1 :] if line.text != header.text]
            rows = {line: _split_row(line, separator, len(names)) for line in body}
            return _parse_header(header, names, rows), rows
    return None


def _split_row(line: Line, separator: str, count: int) -> list[str]:
    cells = _split_cells(line, separator, count)
    if len(cells) != count:
        raise LineError(line, f"it has {len(cells)} cell(s), and the export has {count} column(s).")
    return cells


def _split_cells(line: Line, separator: str, min_count: int = 1) -> list[str]:
    try:
        return list_syntax.split_cells(line, separator, min_count)
    except LineError:
        if separator != "\t":
            raise
        # Between tabs, ELAN writes an annotation's quotation marks as they are.
        return [cell.strip() for cell in line.text.split("\t")]


def _parse_header(header: Line, names: Sequence[str], rows: Mapping[Line, list[str]]) -> _Layout:
    matches = {i: match for i, name in enumerate(names) if (match := _TIME_NAME.fullmatch(name))}
    keys = {
        position: name.lower()
        for position, name in enumerate(names)
        if name
        and position not in matches
        and not any(cells[position].lower().endswith(".eaf") for cells in rows.values())
    }
    for position, key in keys.items():
        if key == "split" or any(VIDEO_NAME.search(cells[position]) for cells in rows.values()):
            problem = f"an ELAN export has no column such as {names[position]!r}."
            raise LineError(header, f"{problem} Name the columns path,start,end,label,split.")
    for suffix, unit in _UNITS.items():
        columns = {
            role: TimeColumn(position, names[position], unit)
            for role, pattern in _ROLE_NAMES.items()
            for position, match in matches.items()
            if match[2].lower() == suffix and pattern.search(match[1])
        }
        if "start" in columns and len(columns) > 1:
            times = dict(list(columns.items())[:2])
            tier = next((i for i, key in keys.items() if key in ("tier", "tier name")), None)
            value = [
                i for i, key in keys.items() if key in ("annotation", "label", "value", "text")
            ]
            if tier is not None and value:
                return _Layout(times, {value[0]: ""}, tier)
            return _Layout(times, {position: names[position] for position in keys})
    raise LineError(
        header, "it lacks a begin or an end time. Export both as hh:mm:ss.ms, in English."
    )


def _split_without_header(
    lines: Sequence[Line], is_certain: bool
) -> tuple[_Layout, dict[Line, list[str]]] | None:
    """The columns are optionally a tier and a participant, the times, and the annotation."""
    if not lines or not re.search(r'\d"?[\t,;]"?-?\d', lines[0].text):
        return None
    separator = next(d for d in "\t;," if d in lines[0].text)
    try:
        sample = list(_split_padded(lines[:_SAMPLE_ROW_COUNT], separator).values())
    except LineError:
        return None
    if not is_certain and (VIDEO_NAME.search(lines[0].text) or "/" in sample[0][0]):
        return None
    # ELAN's CSV files quote all text.
    needs_duration = not (is_certain or separator == "\t" or lines[0].text.startswith('"'))
    layout = _infer_layout(sample, is_certain, needs_duration)
    return layout and (layout, _split_padded(lines, separator))


def _split_padded(lines: Sequence[Line], separator: str) -> dict[Line, list[str]]:
    rows = {line: _split_cells(line, separator) for line in lines}
    width = max(map(len, rows.values())) + 1  # Every annotation may be empty.
    return {line: cells + [""] * (width - len(cells)) for line, cells in rows.items()}


def _infer_layout(
    rows: Sequence[Sequence[str]], is_certain: bool, needs_duration: bool
) -> _Layout | None:
    kinds = [_get_column_kind(column) for column in zip(*rows, strict=True)]
    # ELAN writes each time in its selected formats, the most readable first.
    starts = [i for i, kind in enumerate(kinds[:3]) if kind in ("clock", "decimal")]
    for start in starts[:1] or [i for i, kind in enumerate(kinds[:3]) if kind == "integer"]:
        # A spreadsheet drops the decimals of whole seconds.
        like = ("decimal", "integer") if kinds[start] == "decimal" else (kinds[start],)
        later = [i for i in range(start + 1, min(start + 5, len(kinds))) if kinds[i] in like]
        end = next((i for i in later if kinds[i] == kinds[start]), later[0] if later else None)
        if end is None or not all(kinds[start:end]):
            continue
        duration = 2 * end - start
        has_duration = (
            duration < len(kinds)
            and bool(kinds[duration])
            and (
                (end - start > 1 and all(kinds[duration : duration + end - start]))
                or _are_durations([(row[start], row[end], row[duration]) for row in rows])
            )
        )
        # A list of videos may also have columns of integers.
        is_doubtful = kinds[start] == "integer" and not (is_certain or (start and has_duration))
        if is_doubtful or (needs_duration and not has_duration):
            continue
        unit: Unit = "milliseconds" if kinds[start] == "integer" else "seconds"
        times = {"start": TimeColumn(start, "", unit), "end": TimeColumn(end, "", unit)}
        value = duration + (end - start) * has_duration
        if value < len(kinds):
            return _Layout(times, {value: ""}, 0 if start else None)
    return None


def _get_column_kind(cells: Sequence[str]) -> str:
    """Returns the kind of most `cells`, so that a damaged one is reported with its line."""
    counts = {k: sum(map(bool, map(p.fullmatch, cells))) for k, p in _CELL_KINDS.items()}
    kind = max(counts, key=counts.__getitem__)
    return kind if 2 * counts[kind] > len(cells) else ""


def _are_durations(rows: Sequence[tuple[str, str, str]]) -> bool:
    """Returns whether the third cell of most `rows` is the difference of the first two."""
    count = 0
    for row in rows:
        with contextlib.suppress(ValueError):
            start, end, duration = (
                sum(
                    float(part) * 60**i
                    for i, part in enumerate(x.replace(",", ".").split(":")[::-1])
                )
                for x in row
            )
            count += abs(end - start - duration) < 0.0021
    return 2 * count > len(rows)
