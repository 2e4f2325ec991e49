from pathlib import Path

import pytest

from data_pipelines.errors import ArgumentError
from temporal_jax.storage.segment_table import (
    SegmentRow,
    format_segment_table,
    format_table_path,
    write_segment_table,
)

ROW = SegmentRow("a.mp4", 36000.125, 36001.0, "walk")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_times_keep_milliseconds():
    expected = "path,start,end,label\na.mp4,36000.125,36001.000,walk\n"
    assert format_segment_table([ROW], ".") == expected


def test_probabilities_add_column():
    header, row = format_segment_table([ROW._replace(probability=0.5)], ".").splitlines()
    assert header.endswith(",label,probability") and row.endswith(",walk,0.5000")


def test_formulas_stay_text():
    text = format_segment_table([SegmentRow("=a.mp4", 0, 1, "=1+1")], ".")
    assert text.splitlines()[1] == "./=a.mp4,0.000,1.000,'=1+1"


@pytest.mark.parametrize(
    ("path", "directory", "expected"),
    [
        ("videos/a.mp4", "tables", "../videos/a.mp4"),
        ("videos/a.mp4", "videos", "a.mp4"),
        ("frames", ".", "./frames"),
        ("#1.mp4", ".", "./#1.mp4"),
        ("/elsewhere/a.mp4", ".", "/elsewhere/a.mp4"),
        ("gs://bucket/store/train/a.mp4", ".", "gs://bucket/store/train/a.mp4"),
    ],
)
def test_path_is_relative_to_table(path, directory, expected):
    assert format_table_path(path, directory) == expected


def test_path_is_absolute_from_linked_directory(tmp_path):
    Path("disk/tables").mkdir(parents=True)
    Path("link").symlink_to("disk/tables")
    assert format_table_path("a.mp4", "link") == str(tmp_path / "a.mp4")


def test_unsupported_file_name_gives_warning(caplog):
    format_segment_table([ROW._replace(path="a\nb.mp4")], ".")
    assert "Rename it" in caplog.text


def test_corrected_table_needs_overwrite():
    file = Path("new/table.csv")
    for _ in range(2):
        write_segment_table(file, [ROW], overwrite=False)
    file.write_text(file.read_text().replace("walk", "run"))
    with pytest.raises(ArgumentError, match="set overwrite"):
        write_segment_table(file, [ROW], overwrite=False)
    assert "run" in file.read_text()
    write_segment_table(file, [ROW], overwrite=True)
    assert "walk" in file.read_text()
