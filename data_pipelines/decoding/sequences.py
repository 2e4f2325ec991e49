"""Groups image names into frame sequences, in natural order. See `docs/reference/decoding.md`."""

import collections
import dataclasses
import functools
import itertools
import re
import statistics
from collections.abc import Iterable, Sequence
from fractions import Fraction

WILDCARD = "*"
_IMAGE = re.compile(r"(?!\.).*\d.*\.(?:jpe?g|png|bmp|webp|tiff?|p[bgpn]m|jp2)", re.I | re.S | re.A)
_NUMBERS = re.compile(r"([0-9]+(?:\.[0-9]+)*)")
_OPTICAL_FLOW = re.compile(r"flow[_-]?[xyuv](?![a-z])", re.I)
# A number after one of these words identifies a recording or a view, if it repeats.
_IDENTIFIER_LABEL = re.compile(
    r"(?<![a-z])(?:c|cam|camera|ch|channel|clip|id|obj|object|pos|position|run|scene|seq|sequence"
    r"|session|shot|subject|take|track|trial|v|vid|video|view|well|xy|z)[_ -]*\Z"
)
_TIME_SEPARATOR = re.compile(r"[-_.: ]+|[thm]|_[thms]|[hms]_|[ _]at[ _]")
# Over the codes of `_classify_field`: a date with an optional time, a time, or a Unix time.
_TIMESTAMP = re.compile(r"(?:Yss|ssY|D|sss)(?:[HMY]|s{1,3})?|HH|U")
_FIELD_PATTERNS = {
    "s": re.compile(r"[0-5]?\d"),
    "Y": re.compile(r"(?:19|20)\d\d"),
    "M": re.compile(r"[0-2]\d[0-5]\d"),
    "D": re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d"),
    "H": re.compile(r"[0-2]\d[0-5]\d[0-5]\d"),
    "U": re.compile(r"[1-9]\d{8,}"),
}
_MAX_VIEW_COUNT = 4


@dataclasses.dataclass(frozen=True)
class _Field:
    """One numeric position in names that share a template.

    Attributes:
        label: The text before it, in lower case.
        digits: Its digits in each name; empty where a name has no fraction.
        values: Its sort key in each name.
        is_timestamp: Whether it is a date, a time or a decimal number.
    """

    label: str
    digits: Sequence[str]
    values: Sequence[int | Fraction]
    is_timestamp: bool = False

    @functools.cached_property
    def distinct_count(self) -> int:
        return len(set(self.values))

    @property
    def is_identifier(self) -> bool:
        repeats = self.distinct_count < len(self.values)
        return repeats and not self.is_timestamp and bool(_IDENTIFIER_LABEL.search(self.label))


def group_sequences(names: Iterable[str]) -> dict[str, list[str]]:
    """Returns each sequence of two or more images among `names`, in playback order.

    A sequence's key is its pattern: a name with `WILDCARD` for the part that varies.
    """
    by_prefix = collections.defaultdict(list)
    for name in sorted(names, key=lambda name: (len(name), name)):
        if _IMAGE.fullmatch(name) and not _OPTICAL_FLOW.match(name):
            template = _parse_template(name)
            by_prefix[template[0], template[-1].rpartition(".")[2]].append((template, name))
    sequences = []
    for members in by_prefix.values():
        by_template = collections.defaultdict(list)
        for template, name in members:
            by_template[template].append(name)
        if 2 * len(by_template) > len(members):  # The text after the number varies, as hashes do.
            names = [name for _, name in members]
            sequences += _split_by_fields(names, next(iter(by_template))[:1])
        else:
            for template, names in by_template.items():
                sequences += _split_by_fields(names, template[:-1])
    patterns: dict[str, list[str]] = {}
    for sequence in sequences:
        if len(sequence) > 1:
            pattern = _derive_pattern(sequence)
            patterns[WILDCARD + sequence[0] if pattern in patterns else pattern] = sequence
    # Extractors write optical flow beside the frames.
    frames = {key: value for key, value in patterns.items() if not key.lower().startswith("flow_")}
    return frames or patterns


def _parse_template(name: str) -> tuple[str, ...]:
    """Returns the text around the numbers in `name`, with one spelling of the extension."""
    stem, _, extension = name.lower().rpartition(".")
    *labels, suffix = _NUMBERS.split(stem)[::2]
    return *labels, suffix + "." + {"jpeg": "jpg", "tiff": "tif"}.get(extension, extension)


def _split_by_fields(names: Sequence[str], labels: Sequence[str]) -> list[list[str]]:
    """Splits `names`, whose first numbers follow `labels`, by the numbers that identify a video."""
    fields = _merge_fractions(_merge_timestamps(_parse_fields(names, labels)))
    if not (fields := [field for field in fields if field.distinct_count > 1]):
        return []
    counter = _choose_counter(fields)
    orders = list(zip(*(field.values for field in fields[: counter + 1]), strict=True))
    has_ties = len(set(orders)) < len(orders)
    identifiers = [f for f in fields[:counter] if not _continues_time(f, fields[counter])]
    identifiers += [f for f in fields[counter + 1 :] if has_ties or f.is_identifier]
    if not identifiers:
        frames = dict(zip(orders[::-1], names[::-1], strict=True))  # The first of equals is kept.
        return [[frames[order] for order in sorted(frames)]]
    identifier = min(identifiers, key=lambda f: (not f.is_identifier, f.distinct_count))
    groups = collections.defaultdict(list)
    for value, name in zip(identifier.values, names, strict=True):
        groups[value].append(name)
    return [sequence for group in groups.values() for sequence in _split_by_fields(group, labels)]


def _parse_fields(names: Sequence[str], labels: Sequence[str]) -> list[_Field]:
    numbers = [_NUMBERS.findall(name.rpartition(".")[0]) for name in names]
    fields: list[_Field] = []
    for index, label in enumerate(labels):
        parts = (row[index].split(".") for row in numbers)
        for rank, digits in enumerate(itertools.zip_longest(*parts, fillvalue="")):
            values = [int(text or 0) for text in digits]
            fields.append(_Field("." if rank else label, digits, values))
    return fields


def _classify_field(field: _Field) -> str:
    """Returns Y(ear), D(ate), H(HMMSS), (HH)M(M), U(nix time), s(mall number) or n."""
    if max(field.values) >= 100 or len(field.digits[0]) != 4:  # 0001 to 0059 is a counter.
        for code, pattern in _FIELD_PATTERNS.items():
            if all(map(pattern.fullmatch, field.digits)):
                return code
    return "n"


def _merge_timestamps(fields: list[_Field]) -> list[_Field]:
    """Replaces the fields of each date and time with one."""
    codes = "".join(map(_classify_field, fields))
    merged, start = [], 0
    while start < len(fields):
        end = start + 1
        while end < len(fields) and _TIME_SEPARATOR.fullmatch(fields[end].label):
            end += 1
        match = _TIMESTAMP.match(codes, start, end)
        # `clip01_02_03` is not a time.
        if not match or (codes[start] in "sH" and _IDENTIFIER_LABEL.search(fields[start].label)):
            merged.append(fields[start])
            start += 1
            continue
        parts = fields[start : match.end()]
        if match[0].startswith("ssY"):
            day, month = parts[1::-1] if max(parts[1].values) > 12 else parts[:2]
            parts[:3] = parts[2], month, day
        rows = zip(*(part.digits for part in parts), strict=True)
        digits = ["".join(text.zfill(2) for text in row) for row in rows]
        merged.append(_Field(fields[start].label, digits, list(map(int, digits)), True))
        start = match.end()
    return merged


def _merge_fractions(fields: list[_Field]) -> list[_Field]:
    """Replaces each whole number and its fraction with one field."""
    merged = fields[:1]
    for field in fields[1:]:
        whole = merged[-1]
        if whole.is_identifier or field.is_timestamp or not _is_fraction(field):
            merged.append(field)
            continue
        pairs = zip(whole.values, field.values, field.digits, strict=True)
        values = [integer + Fraction(value, 10 ** len(text)) for integer, value, text in pairs]
        merged[-1] = _Field(whole.label, whole.digits, values, True)
    return merged


def _is_fraction(field: _Field) -> bool:
    """Tells the fraction in `0.04` or `12_040` from a frame counter in `1.10` or `1_001`."""
    widths = set(map(len, field.digits))
    if len(widths) > 1:
        return field.label == "." and not any(len(d) > 1 and d[-1] == "0" for d in field.digits)
    width, values = widths.pop(), sorted(set(field.values))
    if len(values) < 2 or 2 * values[-1] < 10**width:
        return False
    # Milliseconds, microseconds or nanoseconds. A frame counter would have consecutive values.
    is_subsecond = width in (3, 6, 9) and 2 * len(values) <= values[-1] - values[0]
    return field.label == "." or (is_subsecond and bool(_TIME_SEPARATOR.fullmatch(field.label)))


def _choose_counter(fields: Sequence[_Field]) -> int:
    """Returns the index of the frame counter: the first field without ties, or else the last."""

    def rank_field(index: int) -> tuple[int, int, int]:
        field = fields[index]
        if field.distinct_count == len(field.values):
            return 2, 0, -index
        return not field.is_identifier, field.distinct_count > _MAX_VIEW_COUNT, index

    return max(range(len(fields)), key=rank_field)


def _continues_time(field: _Field, counter: _Field) -> bool:
    """Returns whether `field`, before `counter`, is the time of each frame and not of a video."""
    is_unique = counter.distinct_count == len(counter.values)
    if counter.label in ("h", "m", ":") or (field.is_timestamp and is_unique):
        return True
    if not field.is_timestamp:  # Two counters continue if the faster one runs on without a gap.
        ordered = sorted(zip(field.values, counter.values, strict=True))
        steps = [b - a for (_, a), (_, b) in itertools.pairwise(ordered)]
        is_even = min(steps) > 0 and max(steps) <= 2 * statistics.median_low(steps)
        return is_even and not field.is_identifier
    has_seconds = len(field.digits[0]) != len("YYYYMMDD")
    gaps = [b - a for a, b in itertools.pairwise(sorted(set(field.values)))]
    return has_seconds and statistics.median_low(gaps) <= 2


def _derive_pattern(names: Sequence[str]) -> str:
    """Returns a name with `WILDCARD` for each number or text that varies among `names`."""
    tokens = [re.findall(r"[0-9]+|.", name, re.S) for name in names]
    if len(set(map(len, tokens))) == 1:
        columns = zip(*tokens, strict=True)
        return "".join(column[0] if len(set(column)) == 1 else WILDCARD for column in columns)
    prefix = _find_common_prefix(tokens)
    suffix = _find_common_prefix([row[len(prefix) :][::-1] for row in tokens])
    return "".join([*prefix, WILDCARD, *reversed(suffix)])


def _find_common_prefix(rows: Sequence[list[str]]) -> list[str]:
    columns = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return [column[0] for column in columns]
