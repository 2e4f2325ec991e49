"""The text that `inspect` prints."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from temporal_jax.reports.render.tables import Table

_MAX_LISTED_ITEMS, _MAX_LISTED_VALUES = 20, 5


def format_inspection(result: Mapping[str, Any]) -> str:
    """Formats the result of `data_pipelines.inspection.inspect_dataset`."""
    lines = [str(_tabulate_classes(result["splits"], _describe_count(result))), ""]
    if "segments" in result:
        lines.append(
            f"Segments: {result['segments']}, of {result['recordings']} recording(s). Labeled time:"
            f" {result['labeled_seconds']:,.1f} s of {result['recording_seconds']:,.1f} s"
        )
    if seconds := result["seconds"]:
        durations = ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items())
        lines += [
            f"Durations: {durations}; {result['hours']:.2f} hours in total",
            f"Frame rates: {_format_most_common(result['rates'])}",
            f"Frame sizes: {_format_most_common(result['sizes'])}",
            f"Shorter than a training example ({result['triple_seconds']:.3g} s), and so sampled"
            f" faster: {result['shorter_than_a_triple']}",
        ]
    problems = {
        "Unreadable": [f"{path!r}: {reason}" for path, reason in result["unreadable"].items()],
        "Truncated": [f"{path!r} by {lost:.1f} s" for path, lost in result["cut_short"].items()],
        "Listed but missing": [
            f"{name!r} ({split})" for split, names in result["missing"].items() for name in names
        ],
        "Excluded as copies of held-out videos": [
            f"{copy!r} matches {held_out!r}" for copy, held_out in result["leaks"].items()
        ],
        "Groups of copies within a split": [
            ", ".join(map(repr, paths)) for paths in result["copies"]
        ],
    }
    for title, items in problems.items():
        lines += [f"{title}: {len(items)}", *_format_items(items)]
    skipped = result["skipped_files"]
    lines.append(f"Files that belong to no video: {sum(skipped.values())}")
    lines += _format_items([f"{suffix or 'no extension'}: {n}" for suffix, n in skipped.items()])
    return "\n".join(lines)


def _describe_count(result: Mapping[str, Any]) -> str:
    segment_count = result.get("segments", 0)
    counts = {"videos": result["videos"] - segment_count, "segments": segment_count}
    return " and ".join(f"{count} {noun}" for noun, count in counts.items() if count)


def _tabulate_classes(splits: Mapping[str, Any], count: str) -> Table:
    names = sorted({name for split in splits.values() for name in split["classes"]})
    cells = [["Class", *splits]]
    for name in names:
        counts = (str(split["classes"].get(name, 0)) for split in splits.values())
        cells.append([name if name.isprintable() else repr(name), *counts])
    unlabeled = [split["videos"] - sum(split["classes"].values()) for split in splits.values()]
    if any(unlabeled):
        cells.append(["(no class)", *map(str, unlabeled)])
    cells.append(["(all)", *(str(split["videos"]) for split in splits.values())])
    return Table(f"{count} in {len(names)} classes.", cells)


def _format_most_common(counts: Mapping[str, int]) -> str:
    listed = itertools.islice(counts.items(), _MAX_LISTED_VALUES)
    text, remainder = ", ".join(f"{v} ({n})" for v, n in listed), len(counts) - _MAX_LISTED_VALUES
    return text + (f", and {remainder} more" if remainder > 0 else "")


def _format_items(items: Sequence[str]) -> list[str]:
    remainder = len(items) - _MAX_LISTED_ITEMS
    last = [f"and {remainder} more, which the JSON output lists"] if remainder > 0 else []
    return [f"  {item}" for item in (*items[:_MAX_LISTED_ITEMS], *last)]
