"""No list or row is passed over when lists are assigned to splits and matched to videos."""

from pathlib import Path

import pytest

from data_pipelines import sources
from data_pipelines.errors import UserError
from data_pipelines.sources import manifests, matching, splits
from data_pipelines.videos import Video, VideoDataset
from tests.data_pipelines.list_files import create_files, list_names_and_labels, write_file


def write_lists(directory, texts):
    for name, text in texts.items():
        write_file(directory / name, text)
    return directory


@pytest.mark.parametrize("name", ["train.json", "train.jsonl", "train.xlsx"])
def test_unsupported_table_is_rejected_as_splits(tmp_path, name):
    with pytest.raises(UserError, match=f"{name}.*unsupported"):
        splits.read_split_lists(write_file(tmp_path / name, "a.mp4"), 1)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"annotations.json": "[]"}, "annotations.json.*unsupported"),
        ({"train.txt": "a.mp4", "test.xlsx": ""}, "test.xlsx.*unsupported"),
        ({"train.txt": "a.mp4", "extra.txt": "a.mp4\nb.mp4"}, "extra.txt', line 2, lists 'b.mp4'"),
        ({"train.txt": "a", "extra.txt": "b"}, "extra.txt.*gives no split"),
        ({"train.txt": "a.mp4", "train_val.txt": "b.mp4"}, "train_val.txt.*gives no split"),
        ({"train.txt": "a.mp4", "test/list.txt": "b.mp4"}, "list.txt.*gives no split"),
        ({"split1.txt": "a.mp4"}, "has no split column"),
        ({"trainlist01.txt": "a/a.avi 1", "testlist02.txt": "a/b.avi"}, "no counterpart"),
        ({"run_test_split1.txt": "a.avi 1\nb.avi 3"}, "line 2, has 'b.avi' with the mark '3'"),
        ({"run_test_split1.txt": "a.avi"}, "line 1, has 'a.avi' with the mark ''"),
        ({"mine_test_split1.txt": "cat/a.avi 0\ndog/b.avi 1"}, "another kind of list"),
        ({"run_test_split1.txt": "a.avi 0"}, "marked 0"),
    ],
)
def test_unused_rows_are_rejected(tmp_path, texts, message):
    with pytest.raises(UserError, match=message):
        splits.read_split_lists(write_lists(tmp_path, texts), 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classInd.txt", "1 Run\n2 Jump\n"),
        ("split_readme.txt", "Each line names a file such as b.avi and a mark."),
        ("notes.txt", "Recorded in May."),
        ("all.txt", "a.mp4"),
        ("train.json", "[]"),
        ("config.json", "{}"),
        ("results/test.json", "{}"),
    ],
)
def test_file_that_lists_no_other_video_is_ignored(tmp_path, name, text):
    candidates = splits.read_split_lists(
        write_lists(tmp_path, {"train.txt": "a.mp4", name: text}), 1
    )
    assert candidates == {tmp_path: [manifests.Entry("a.mp4", split="train")]}


@pytest.mark.parametrize("name", ["test.csv", "k400_val.csv", "run_test_split1.txt"])
def test_list_name_does_not_set_data_split(tmp_path, name):
    dataset = sources.open_dataset(write_file(create_files(tmp_path, "a.mp4") / name, "a.mp4,run"))
    assert (list(dataset.splits), list_names_and_labels(dataset.train)) == (
        ["train"],
        [("a.mp4", "run")],
    )


def test_split_column_overrides_name_of_list(tmp_path):
    file = write_file(tmp_path / "test.csv", "path,split\na.mp4,train")
    assert splits.read_split_lists(file, 1) == {file: [manifests.Entry("a.mp4", split="train")]}


@pytest.mark.parametrize(
    ("text", "missing"),
    [
        ("a.avi\na.mp4\nb.mp4", ["a.avi"]),
        ("A.avi\na.avi\nb.mp4", ["A.avi"]),
        (
            "youtube_id,time_start,time_end\na,0,1\na,2,3\nb,0,1",
            ["a_000000_000001", "a_000002_000003"],
        ),
    ],
)
def test_contested_matches_count_as_missing(tmp_path, text, missing):
    data = create_files(tmp_path / "data", "a.mp4", "b.mp4")
    dataset = sources.open_dataset(data, write_file(tmp_path / "list.txt", text))
    assert dataset.missing == {"train": missing}


def test_assign_preserves_skipped_files():
    dataset = VideoDataset([Video("data/a.mp4", "a.mp4")], skipped_files=["data/b.xyz"])
    assigned = matching.assign_splits(
        {Path("list.txt"): [manifests.Entry("a.mp4")]}, dataset, Path("data")
    )
    assert assigned.skipped_files == ["data/b.xyz"]
