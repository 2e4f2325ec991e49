"""No list loses a row without a message, whatever its format, labels and corruptions."""

import csv
import io
import re
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipelines.errors import UserError
from data_pipelines.sources import manifests
from tests.data_pipelines.list_files import write_file

PLAIN_LABELS = ["run", "tai chi", "7", "pli\xe9"]
AMBIGUOUS_LABELS = [
    *('say "hi"', '"', "a, b", "a;b", "a|b", "-1", "it's", "Total 24"),
    *("label", "path", "video", "toy train", "3 point shot", "x/y"),
]
# A corrupted row that starts with one of these is a comment.
COMMENT_LABELS = ["#1", "# of steps"]
PATH_TEMPLATES = ["v{}.mp4", "my clips/v {}.avi", "#v{}, take.MOV", "frames/v{}", "v{}"]
INSERTED_LINES = ["Total 24", "Total,24", "Video list", "path", "label,path", '"', "```", ",run"]
SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=200)


class GeneratedList(NamedTuple):
    lines: list[str]
    entries: list[manifests.Entry]
    separator: str


@st.composite
def generate_list(draw, labels, path_templates, has_header):
    separator, template = draw(st.sampled_from("\t;,| ")), draw(st.sampled_from(path_templates))
    columns = ["path", "label", "split"][: draw(st.integers(1, 3))]
    if has_header := draw(has_header):
        columns = draw(st.permutations(columns))
    elif separator == " ":
        columns = columns[:2]
    rows = [
        {
            "path": template.format(index),
            "label": draw(st.sampled_from(labels)),
            "split": draw(st.sampled_from(["train", "val", "test"])),
        }
        for index in range(draw(st.integers(2, 5)))
    ]
    stream, quoting = io.StringIO(), draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(stream, delimiter=separator, quoting=quoting)
    writer.writerows([columns] * has_header + [[row[name] for name in columns] for row in rows])
    entries = [manifests.Entry(**{name: row[name] for name in columns}) for row in rows]
    return GeneratedList(stream.getvalue().splitlines(), entries, separator)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("lists") / "list.csv"


def read_unless_rejected(file, lines):
    """Returns None if the list is refused, which requires a line number if it has rows."""
    try:
        return manifests.read_entries(write_file(file, "\n".join(lines)))
    except UserError as error:
        assert re.search(r"list\.csv'(, line \d+ \(| names no videos)", str(error))
        return None


@SETTINGS
@given(
    generated=generate_list(PLAIN_LABELS, PATH_TEMPLATES[:2], st.booleans()),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n# a comment\n", "\n,,\n"]),
)
def test_clean_list_round_trips(file, generated, ending):
    text = ending.join(generated.lines)
    if generated.entries[0].split and len(generated.lines) == len(generated.entries):
        with pytest.raises(UserError, match=r"line 1 .* extra column .* Add a header"):
            manifests.read_entries(write_file(file, text))
    else:
        assert manifests.read_entries(write_file(file, text)) == generated.entries


@SETTINGS
@given(
    generated=generate_list(
        PLAIN_LABELS + AMBIGUOUS_LABELS + COMMENT_LABELS, PATH_TEMPLATES, st.just(True)
    )
)
def test_ambiguous_labels_are_never_misread(file, generated):
    assert read_unless_rejected(file, generated.lines) in (generated.entries, None)


@SETTINGS
@given(
    generated=generate_list(PLAIN_LABELS + AMBIGUOUS_LABELS, PATH_TEMPLATES, st.booleans()),
    data=st.data(),
)
def test_corrupted_list_never_loses_rows(file, generated, data):
    lines = list(generated.lines)
    for _ in range(data.draw(st.integers(0, 2))):
        index = data.draw(st.integers(0, len(lines) - 1))
        line, separator = lines[index], generated.separator
        corruptions = [
            line.replace(separator, separator + '"', 1),
            line.replace('"', "", 1),
            f'"{line}',
            f'{line}"',
            f"{line}{separator}extra",
            f"{separator}{line}",
        ]
        lines[index] = data.draw(st.sampled_from(corruptions))
    # A corrupted row above an inserted header is a title, so only intact lists gain a line.
    if lines == generated.lines:
        index = data.draw(st.integers(0, len(lines)))
        lines.insert(index, data.draw(st.sampled_from(INSERTED_LINES)))
    entries = read_unless_rejected(file, lines)
    if entries is not None:
        text = "\n".join(f"{entry.path} {entry.label}" for entry in entries)
        row_indices = [int(index) for index in re.findall(r"v ?(\d)", text)]
        assert row_indices == list(range(len(generated.entries)))
        assert len(entries) >= len(generated.entries)
