"""Segment tables: their columns, times and paths."""

import os
import shutil
from fractions import Fraction

import pytest

from data_pipelines import sources
from data_pipelines.errors import UserError
from data_pipelines.sources import manifests
from data_pipelines.videos import Video
from tests.data_pipelines.files import read_frame_indices, write_numbered_video
from tests.data_pipelines.list_files import write_file
from tests.data_pipelines.recordings import list_rows


@pytest.fixture
def root(tmp_path, numbered_recording):
    """Has two recordings of 8 s."""
    for name in ("a.mp4", "b.mp4"):
        shutil.copy(numbered_recording, tmp_path / name)
    return tmp_path


def list_table(root, text, name="table.csv"):
    return sources.list_dataset(write_file(root / name, text))


@pytest.mark.parametrize(
    "text",
    [
        "path,start,end,label\na.mp4,1.2,2,run",
        "path,start,end,label\na.mp4,0:01.200,0:00:02,run",
        "Annotations\n\nlabel;End;Start;File\r\nrun;2;1,2;a.mp4\r\n",
        "path;start;end;label\na.mp4;1,200;2,000;run",
        "path;start;end;label\na.mp4;1.200;2.000;run",
        "path\tstart\tend\tlabel\na.mp4\t1,2\t2,000\trun",
        'path,start,end,label\na.mp4,"00:00:01,200","00:00:02,000",run',
        "path start end label\na.mp4 1.2 2 run",
        "path,start,end,label\na.mp4,1.2 s,2e0,run",
        "video,Start (s),Stop (s),Behavior\na.mp4,1.2,2,run",
        "recording,onset,offset,activity\na.mp4,1.2,2,run",
        "path,time_start,time_end,label,end_reason\na.mp4,1.2,2,run,tired",
        "path,start_ms,end_ms,label\na.mp4,1200,2000,run",
        "path,start,duration,label\na.mp4,1.2,0.8,run",
        "path,start_frame,end_frame,label\na.mp4,30,50.0,run",
        "path,first_frame,last_frame,label\na.mp4,30,49,run",
        "path,start_frame,stop_frame,start,end,label\na.mp4,72,120,1.2,2,run",
        "id,video_id,start,end,label\n7,a,1.2,2,run",
        ",path,start,end,label,probability,cluster\n0,a.mp4,1.2,2,run,0.9,3",
        "video,Behavior,Start (s),Stop (s),Status\na.mp4,run,1.2,2,checked",
        "take,start,end,label\na.mp4,1.2,2,run",
    ],
)
def test_spellings_of_one_segment(root, text):
    assert list_rows(list_table(root, text).train) == [("a.mp4", 1.2, 2, "run")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1:02:03.5;75:00", (3723.5, 4500)),
        ("1.234,5;1.300", (1234.5, 1300)),
        ("1,234.5;1,300", (1234.5, 1300)),
        ("1 234,5;1300", (1234.5, 1300)),
    ],
)
def test_long_times(tmp_path, cells, expected):
    file = write_file(tmp_path / "table.csv", f"path;start;end\na.mp4;{cells}")
    assert manifests.read_entries(file)[0].bounds[:2] == expected


@pytest.mark.parametrize(
    "text",
    ["path,start,end,cluster\nx/a.mp4,1,2,3", "path,start,end,label,p_run\nx/a.mp4,1,2,,0.5"],
)
def test_segment_without_label_is_unlabeled(root, text):
    os.renames(root / "a.mp4", root / "x/a.mp4")
    assert [video.label for video in list_table(root, text).train] == [None]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3,2", "is reversed"),
        ("2,2.0", "is empty"),
        (",2", "start is empty"),
        ("-1,2", "is negative"),
        ("1,8.6", "lasts 8.000 s"),
        ("8,8.2", "lasts 8.000 s"),
        ("1,nan", "'nan'"),
        ("1,inf", "'inf'"),
        ("1,0:75", "'0:75'"),
        ("1,00:00:02:10", "'00:00:02:10'"),
        ("1,2 min", "'2 min'"),
        ('1,"2,5"', "decimal mark"),
        ('1,"2,500"', "decimals or thousands"),
        ("1,5,2,5", "has 6 cell"),
        ("0.5,1", "as both 'run' and 'jump'"),
    ],
)
def test_invalid_row_is_rejected_with_its_line_number(root, row, cause):
    with pytest.raises(UserError, match="line 3") as error:
        list_table(root, f"path,start,end,label\na.mp4,0.5,1,run\na.mp4,{row},jump")
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,start_frame,end_frame\na.mp4,1.5,3", "plain number of frames"),
        ("path,start_frame,end_frame\na.mp4,1.000,2.000", "plain number of frames"),
        ("path,start_frame,end_frame\na.mp4,100,202", "has only 200"),
        ("path,start,end_frame\na.mp4,1,50", "no start and end"),
        ("path,start,end_ms\na.mp4,1,5000", "differ in their unit"),
        ("path,start_min,end_min\na.mp4,1,2", "no start and end"),
        ("path,start_index,end_index\na.mp4,1,2", "no start and end"),
        ("path,start,onset,end\na.mp4,1,2,3", "could both be the start"),
        ("path,start,end,start2,end2\na.mp4,1,2,3,4", "may bound another segment"),
        ("path,start,end\na.mp4,0.000012,0.000023", "shorter than a frame"),
        ("path,start,end,word\na.mp4,1,2,run", "may hold the labels"),
        ("session,start,end,label\nx,1,2,run\ny,1,2,run", "may name the videos"),
    ],
)
def test_uncertain_table_is_rejected(root, text, cause):
    with pytest.raises(UserError, match=cause):
        list_table(root, text)


@pytest.mark.parametrize("row", ["a.mp4;1.100;1.200", "a.mp4\t1,100\t1,200"])
def test_mark_that_could_group_thousands_is_rejected(tmp_path, row):
    write_numbered_video(tmp_path / "a.mp4", 14, rate=Fraction(1, 100))
    header = "path;start;end\n".replace(";", row[5])
    with pytest.raises(UserError, match="line 2, may have decimals or thousands"):
        list_table(tmp_path, header + row)
    assert list_table(tmp_path, header + row + "0").train[0].segment == (1.1, 1.2)


def test_end_may_slightly_exceed_recording(root):
    (video,) = list_table(root, "path,start,end\na.mp4,7.8,8.3").train
    with video.open() as reader:
        assert reader.duration == pytest.approx(4 / 25)


def test_frames_are_exact_despite_coarse_timestamps(tmp_path):
    timestamps = [round(1000 * index / 30) for index in range(250)]
    write_numbered_video(
        tmp_path / "a.mkv", 250, timestamps=timestamps, time_base=Fraction(1, 1000)
    )
    (video,) = list_table(tmp_path, "path,start_frame,end_frame\na.mkv,240,250").train
    with video.open() as reader:
        assert read_frame_indices(reader.read_frames(reader.read_frame_times(), None)) == list(
            range(240, 250)
        )


def test_rows_are_in_order_of_name_and_time(root):
    dataset = list_table(root, "path,start,end\nb.mp4,0,1\na.mp4,3,4\na.mp4,1,5\na.mp4,3,4")
    assert [row[:3] for row in list_rows(dataset.train)] == [
        ("a.mp4", 1, 5),
        ("a.mp4", 3, 4),
        ("b.mp4", 0, 1),
    ]


def test_missing_recording_counts_each_row(root):
    dataset = list_table(root, "path,start,end\na.mp4,0,1\nc.mp4,0,1\nc.mp4,1,2")
    assert dataset.missing == {"train": ["c.mp4", "c.mp4"]}


def test_paths_fall_back_to_working_directory(root, monkeypatch):
    monkeypatch.chdir(root)
    os.renames("b.mp4", "tables/b.mp4")
    text = "path,start,end\na.mp4,0,1\nb.mp4,0,1"
    dataset = list_table(root / "tables", text)
    assert [video.path for video in dataset.train] == ["a.mp4", str(root / "tables/b.mp4")]
    shutil.copy("a.mp4", "b.mp4")
    with pytest.raises(UserError, match=r"'b\.mp4' could be"):
        list_table(root / "tables", text)


@pytest.mark.parametrize(
    ("data", "name"), [("b.mp4", "notes.csv"), (".", "b.csv"), (".", "b_labels.csv")]
)
def test_table_without_paths_describes_data(root, data, name):
    table = write_file(root / name, "id,start,end,label\n1,1,2,run\n2,3,4,jump")
    dataset = sources.list_dataset(root / data, table)
    assert list_rows(dataset.train) == [("b.mp4", 1, 2, "run"), ("b.mp4", 3, 4, "jump")]


@pytest.mark.parametrize("name", ["notes.csv", "b_2.csv"])
def test_table_without_paths_is_never_assigned_by_guess(root, name):
    table = write_file(root / name, "start,end\n1,2")
    with pytest.raises(UserError, match="has no path column"):
        sources.list_dataset(root, table)
    with pytest.raises(UserError, match="has no path column"):
        sources.list_dataset(table)


def test_directory_has_table_for_each_recording(root):
    for name, start in ("a", 1), ("b", 2):
        write_file(root / f"tables/{name}.csv", f"start,end,label\n{start},3,run")
    dataset = sources.list_dataset(root, root / "tables")
    assert list_rows(dataset.train) == [("a.mp4", 1, 3, "run"), ("b.mp4", 2, 3, "run")]
    assert len(sources.list_dataset(root / "a.mp4", root / "tables").train) == 1


@pytest.fixture
def split_root(root):
    os.renames(root / "a.mp4", root / "train/a.mp4")
    os.renames(root / "b.mp4", root / "test/b.mp4")
    header, train, test = "path,start,end,label\n", "train/a.mp4,1,2,x\n", "test/b.mp4,3,4,x\n"
    for name, rows in ("train", train), ("test", test), ("all", train + test):
        write_file(root / f"{name}.csv", header + rows)
    return root


@pytest.mark.parametrize(
    ("data", "splits", "expected"),
    [
        ("train", "", {"train": [None]}),
        ("train/a.mp4", "", {"train": [None]}),
        ("train/a.mp4", "all.csv", {"train": [(1, 2)]}),
        ("train.csv", "", {"train": [(1, 2)]}),
        ("test.csv", "", {"train": [(3, 4)]}),
        ("all.csv", "", {"train": [(1, 2)], "test": [(3, 4)]}),
        (".", "all.csv", {"train": [(1, 2)], "test": [(3, 4)]}),
        (".", ".", {"train": [(1, 2)], "test": [(3, 4)]}),
        (".", "", {"train": [None, (1, 2)], "test": [None, (3, 4)]}),
    ],
)
def test_split_directories_with_tables(split_root, data, splits, expected):
    dataset = sources.list_dataset(split_root / data, splits and split_root / splits)
    assert {
        name: [v.segment for v in videos] for name, videos in dataset.splits.items()
    } == expected
    assert not dataset.missing


def test_invalid_adjacent_table_only_warns(split_root, caplog):
    write_file(split_root / "train.csv", "path,start,end\ntrain/a.mp4,2,1")
    assert [video.segment for video in sources.list_dataset(split_root).videos] == [None, None]
    assert "line 2" in caplog.text


def test_inference_lists_rows_of_table_but_files_of_directory(split_root):
    segments = [video.segment for video in sources.collect_videos(split_root / "all.csv")]
    assert segments == [(1, 2), (3, 4)]
    assert [video.segment for video in sources.collect_videos(split_root)] == [None, None]


def test_recording_is_opened_once_for_all_rows(root, monkeypatch):
    opened, open_recording = [], Video.open_recording
    monkeypatch.setattr(Video, "open_recording", lambda v: opened.append(v) or open_recording(v))
    rows = "".join(f"a.mp4,{index / 100},{index / 100 + 1}\n" for index in range(600))
    dataset = sources.open_dataset(write_file(root / "table.csv", "path,start,end\n" + rows))
    assert len(dataset.train) == 600 and len(opened) <= 2  # For the duration and the fingerprint.
    (recording,) = sources.open_dataset(root / "a.mp4").train
    assert {(v.digest, v.fingerprint) for v in dataset.train} == {recording[5:7]}
