"""Finds the header, the rows and the role of each column in a list, and refuses uncertain ones."""

import contextlib
import itertools
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from data_pipelines.sources import list_syntax, time_columns
from data_pipelines.sources.entries import Bounds
from data_pipelines.sources.list_syntax import DELIMITERS, NUMBER, VIDEO_NAME, Line, LineError
from data_pipelines.videos import SPLIT_NAMES

_MAX_TITLES = 50
_UNIT = "(t|ts|time|timestamp|frame|clip|seg|segment|m?s|secs?|seconds?|idx|index|point)"
# These match a column's name in lowercase, without spaces or punctuation other than slashes.
_ROLE_PATTERNS = {
    "path": "(file|video)?path|(file|video)(name)?|clip",
    "id": "name|(video|youtube)?id",
    "label": "labels?|labelid|class(name|id)?|category|action|target",
    "split": "split|subset|set|partition",
    "segment": rf"{_UNIT}?(start|begin|onset|offset|end|stop|finish|from|to|in|out){_UNIT}*\d*"
    rf"|(first|last)frame|t([012]|min|max)|segments?|{_UNIT}(range|span)",
}
_SEGMENT_WORD = re.compile(r"(?i)(\b|_)(start|begin|onset|offset|end|stop)(\b|_)(?!date)")
_METADATA = r"\w*frames|duration|fps|width|height|size|notes?|index|unnamed0|iscc|(video)?id"
_SEGMENT_METADATA = (
    r"clusters?(id)?|prob(ability)?|scores?|confidence|similarity|distance|comments?|length"
    r"|subject|annotator|description"
)
# In a table of segments that has no other column for the role.
_FALLBACK_PATTERNS = {
    "path": "(recording|movie|media|source)(file)?(name|path|id)?|video(uid|file)(name|path)?",
    "label": "behaviou?r|annotation|activity|event|state",
}
_RECORDING_WORD = re.compile("video|file|clip|session|trial|observation|camera")
_EPIC_KITCHENS_KEYS = {"participantid", "videoid", "starttimestamp", "stoptimestamp"}
_PATH_SYNTAX = re.compile(rf"[/\\]|\.[A-Za-z]\w{{1,4}}\Z|{VIDEO_NAME.pattern}")
_PATH_MENTION = re.compile(rf"[^\W\d][/\\]\S|[/\\][^\W\d]|{VIDEO_NAME.pattern}")
_TEXT_AFTER_EXTENSION = re.compile(rf"{VIDEO_NAME.pattern}[^/\\]+\Z")
_LABEL_PROBLEMS = {
    rf"{NUMBER}([ ,;|]+{NUMBER})+[,;|]?|\[.*,.*\]": "has several values. Keep only one label",
    r"(?i)nan|#n/a|#\S+[!?]": "marks a missing value. Write the class, or empty the cell",
    ".* # .*": "ends in a comment. Move that to its own line",
    f".*{VIDEO_NAME.pattern}.*": "has a file name. Write one video per line, and add a header",
}
_MERGED_LABEL = re.compile(rf"(?i)(^| )({'|'.join(SPLIT_NAMES)})( |$)|^{NUMBER} | {NUMBER}$")
_ADD_HEADER = "Add a header such as path,label, with commas between the cells."


class Row(NamedTuple):
    """A row's values by the role of their column, and the same fields as in `Entry`."""

    values: dict[str, str]
    bounds: Bounds | None
    is_exported: bool


def parse_rows(lines: Sequence[Line], comments: Sequence[Line]) -> dict[Line, Row]:
    """Returns the rows among `lines`. Unknown columns have the role ''."""
    times: dict[str, time_columns.TimeColumn] = {}
    if header_match := _find_header(lines):
        header, separator, names = header_match
        (roles, times), titles = _parse_roles(header, names), list(lines[: lines.index(header)])
        body = [line for line in lines[len(titles) :] if line.text.lower() != header.text.lower()]
    else:
        separator, names, roles = list_syntax.detect_separator(lines), [], []
        titles = list(itertools.takewhile(lambda line: _is_title(line, separator), lines))
        body = list(lines[len(titles) :])
    if not (rows := {line: list_syntax.split_row(line, separator, roles) for line in body}):
        return {}
    roles = roles or _reduce_unnamed_columns(rows)
    for line, cells in rows.items():
        if len(cells) != len(roles):
            problem = f"it has {len(cells)} cell(s), and the list has {len(roles)} column(s)."
            remedy = f"Quote a value with {separator!r}, or start a title or footer with '# '."
            raise LineError(
                line, f"{problem} {remedy}" if names else f"{problem} {remedy} {_ADD_HEADER}"
            )
    columns = [{line: cells[i] for line, cells in rows.items()} for i in range(len(roles))]
    if times:
        _refine_segment_roles(header, names, roles, columns)
    are_bare = _check_paths(columns[roles.index("path")]) if "path" in roles else True
    # `# ` can start a label, but not a path.
    for line in titles + [x for x in comments if roles[0] == "label" or x.text[1:2].strip(" #")]:
        cell_count = len(re.findall(f"[^{separator}]+", line.text))
        if cell_count >= len(names) and (are_bare or _PATH_MENTION.search(line.text)):
            problem = "it could be a row, or a title or comment."
            raise LineError(line, f"{problem} Delete it, or quote it as a row below a header.")
    if "label" in roles:
        _check_labels(columns[roles.index("label")], separator, bool(names))
    values = {line: dict(zip(roles, cells, strict=True)) for line, cells in rows.items()}
    bounds = time_columns.parse_bounds(times, rows, separator) if times else {}
    for name, role, column in zip(names, roles, columns, strict=False):
        if not role:
            _check_unknown_column(name, column, values, has_segments=bool(times))
    is_exported = set(map(_normalize_name, names)) >= _EPIC_KITCHENS_KEYS
    return {line: Row(values[line], bounds.get(line), is_exported) for line in rows}


def _find_header(lines: Sequence[Line]) -> tuple[Line, str, list[str]] | None:
    """Returns the line above the first file name that names a path or times, and most roles."""
    candidates = []
    for line in itertools.takewhile(lambda x: not VIDEO_NAME.search(x.text), lines[:_MAX_TITLES]):
        for separator in [d for d in DELIMITERS if d in line.text] or "\t ":
            with contextlib.suppress(LineError):
                names = list_syntax.split_cells(line, separator)
                roles = {"path" if role == "id" else role for role in map(_get_role, names) if role}
                # Between spaces, one known word is part of a title, such as `Video list`.
                has_path = "path" in roles and (len(roles) > 1 or separator != " ")
                time_count = sum(map(bool, map(time_columns.classify_column, names)))
                has_times = time_count > 1 and (separator != " " or len(names) <= time_count + 2)
                if has_path or has_times:
                    candidates.append((-len(roles), len(names), (line, separator, names)))
    return min(candidates)[-1] if candidates else None


def _normalize_name(name: str) -> str:
    return re.sub(r"[^\w/\\]|_", "", name.lower())


def _get_role(name: str) -> str:
    key = _normalize_name(name)
    roles = (role for role, pattern in _ROLE_PATTERNS.items() if re.fullmatch(pattern, key))
    return next(roles, "segment" if _SEGMENT_WORD.search(name) else "")


def _parse_roles(
    header: Line, names: Sequence[str]
) -> tuple[list[str], dict[str, time_columns.TimeColumn]]:
    """Returns each column's role, and the columns that bound a segment."""
    roles, keys = list(map(_get_role, names)), list(map(_normalize_name, names))
    times = {}
    if "path" not in roles and {"youtubeid", "timestart", "timeend"} <= set(keys):
        # In Kinetics, the times are part of the file name.
        roles[keys.index("timestart")], roles[keys.index("timeend")] = "stem_start", "stem_end"
    elif times := time_columns.select_time_columns(header, names):
        roles = _assign_segment_roles(names, roles)
    roles = [("" if "path" in roles else "path") if role == "id" else role for role in roles]
    for index, (name, role) in enumerate(zip(names, roles, strict=True)):
        if (role == "segment" and not times) or not (times or "path" in roles):
            problem = f"the column {name!r} selects a segment, but no start and end are given."
            remedy = "Name two columns start and end, or start_frame and end_frame."
            raise LineError(header, f"{problem} {remedy}")
        if role not in ("", "segment", "ignored") and role in roles[:index]:
            pair = f"{names[roles.index(role)]!r} and {name!r}"
            raise LineError(header, f"{pair} could both be the {role}. Remove or rename one.")
    return roles, times


def _assign_segment_roles(names: Sequence[str], roles: Sequence[str]) -> list[str]:
    keys = list(map(_normalize_name, names))
    roles = [
        "ignored" if time_columns.classify_column(name) or key in ("segment", "segments") else role
        for name, key, role in zip(names, keys, roles, strict=True)
    ]
    if set(keys) >= _EPIC_KITCHENS_KEYS:
        if "label" not in roles and "verbclass" in keys:
            roles[keys.index("verbclass")] = "label"
        return [role or "ignored" for role in roles]
    for role, pattern in _FALLBACK_PATTERNS.items():
        if role not in roles:
            roles = [
                role if re.fullmatch(pattern, k) else r for k, r in zip(keys, roles, strict=True)
            ]
    if "videoid" in keys:  # Then `id` identifies the segment.
        roles = ["" if k == "id" else r for k, r in zip(keys, roles, strict=True)]
    return roles


def _refine_segment_roles(
    header: Line, names: Sequence[str], roles: list[str], columns: Sequence[Mapping[Line, str]]
) -> None:
    """Corrects `roles` by the values in a table of segments."""
    values = [list(column.values()) for column in columns]
    for index, name in enumerate(names):
        is_row_index = len(set(filter(str.isdecimal, values[index]))) == len(values[index])
        if roles[index] == "path" and _normalize_name(name) == "id" and is_row_index:
            roles[index] = "ignored"
        elif roles[index] == "segment":
            if any(re.fullmatch(NUMBER, value.replace(",", ".")) for value in values[index]):
                problem = f"the column {name!r} may bound another segment, or shift the times."
                raise LineError(header, f"{problem} Remove or rename it.")
            roles[index] = "ignored"
    for index, name in enumerate(names):
        if "path" in roles or roles[index]:
            continue
        if any(map(VIDEO_NAME.search, values[index])):
            roles[index] = "path"
        elif _RECORDING_WORD.search(_normalize_name(name)) and len(set(values[index])) > 1:
            raise LineError(
                header, f"the column {name!r} may name the videos. Name it path, or remove it."
            )


def _is_title(line: Line, separator: str) -> bool:
    is_one_cell = separator != " " and separator not in line.text.rstrip(separator)
    return is_one_cell and not _PATH_SYNTAX.search(line.text)


def _reduce_unnamed_columns(rows: Mapping[Line, list[str]]) -> list[str]:
    """Removes the frame counts from `rows`, and returns the roles of the remaining cells."""
    cell_counts: dict[bool, int] = {}
    for line, cells in rows.items():
        # Files and directories may differ in having frame counts.
        if len(cells) > 1 and re.fullmatch(NUMBER, cells[-1]):
            expected = cell_counts.setdefault(bool(VIDEO_NAME.search(cells[0])), len(cells))
            if len(cells) != expected:
                raise LineError(line, f"only some rows have two numbers. {_ADD_HEADER}")
            if len(cells) == 3 and cells[1].isdecimal() and cells[1] not in ("0", "1"):
                del cells[1]
        if len(cells) > 2:
            problem = f"the extra column {cells[1]!r} may be a label, a split or a frame offset."
            raise LineError(line, f"{problem} {_ADD_HEADER}")
    return ["path", "label"][: statistics.mode(map(len, rows.values()))]


def _check_paths(paths: Mapping[Line, str]) -> bool:
    """Returns whether all `paths` lack an extension and a directory. Raises if only some do."""
    are_bare = not any(map(_PATH_SYNTAX.search, paths.values()))
    for line, path in paths.items():
        if not path.strip("./\\") or _TEXT_AFTER_EXTENSION.search(path):
            problem = f"the path {path!r} is empty, or continues after its extension."
            raise LineError(line, f"{problem} Write one path, and one separator on every line.")
        if not (are_bare or _PATH_SYNTAX.search(path)):
            problem = f"{path!r} has no extension or directory. Write {'./' + path!r} for a video"
            raise LineError(line, f"{problem}, or start a title or footer with '# '. {_ADD_HEADER}")
        if are_bare and _get_role(path) == "label":
            raise LineError(line, f"{path!r} is a column name. Keep one header, at the top.")
    return are_bare


def _check_labels(labels: Mapping[Line, str], separator: str, has_header: bool) -> None:
    is_merged = _MERGED_LABEL.search if separator == " " else _MERGED_LABEL.fullmatch
    merged = [line for line, label in labels.items() if is_merged(label)]
    if 2 * len(merged) > len(labels) and (separator == " " or not has_header):
        problem = f"the label {labels[merged[0]]!r}, like most, has a number or a split name."
        raise LineError(merged[0], f"{problem} That may be another column. {_ADD_HEADER}")
    classes = {label: line for line, label in labels.items()}
    for label, line in classes.items():
        if all(part != label and part.strip() in classes for part in re.split("[,;|]", label)):
            raise LineError(line, f"the label {label!r} has several values. Keep only one label.")
        for pattern, problem in _LABEL_PROBLEMS.items():
            if re.fullmatch(pattern, label):
                raise LineError(line, f"the label {label!r} {problem}.")


def _check_unknown_column(
    name: str,
    column: Mapping[Line, str],
    rows: Mapping[Line, Mapping[str, str]],
    has_segments: bool,
) -> None:
    """Raises if a column without a role may hold the splits, the labels or segment bounds."""
    key, has_labels = _normalize_name(name), any(row.get("label") for row in rows.values())
    are_splits = [value.lower() in SPLIT_NAMES for value in column.values() if value]
    names_split = "split" in key or key.removeprefix("is") in SPLIT_NAMES
    has_splits = names_split or 2 * sum(are_splits) > len(are_splits)
    is_row_index = not key and len(set(filter(str.isdecimal, column.values()))) == len(column)
    is_metadata = re.fullmatch(_METADATA, key) or (
        has_segments and (re.fullmatch(_SEGMENT_METADATA, key) or _are_measurements(column))
    )
    is_ignorable = not has_splits and (has_labels or is_row_index or is_metadata)
    seen: dict[tuple[str | None, ...], str] = {}
    for line, value in column.items():
        is_misplaced = key.endswith("frames") and not re.fullmatch(NUMBER, value)
        if value and (is_misplaced or not is_ignorable):
            role = "split" if has_splits else "label"
            problem = f"the column {name!r}, with values such as {value!r}, may hold the {role}s."
            raise LineError(line, f"{problem} Name it {role}, or remove it.")
        video = tuple(map(rows[line].get, ("path", "stem_start", "split")))
        if not has_segments and seen.setdefault(video, value) != value:
            problem = f"an earlier row differs in the column {name!r}."
            raise LineError(line, f"{problem} Keep one row, or name the columns start and end.")


def _are_measurements(column: Mapping[Line, str]) -> bool:
    values = list(filter(None, column.values()))
    are_numbers = all(re.fullmatch(r"-?[\d.,:]+([eE][+-]?\d+)?%?", value) for value in values)
    return are_numbers and any(re.search(r"[.,:]\d*[1-9]", value) for value in values)
