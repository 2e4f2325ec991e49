import unicodedata

import pytest

from data_pipelines import sources
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.sources import manifests
from temporal_jax.storage.csv_writer import format_csv
from tests.data_pipelines.list_files import create_files, list_names_and_labels, write_file

A, B = "my videos/a 1.mp4", "b, c.MOV"


@pytest.mark.parametrize(
    "text",
    [
        f"{A} tai chi\n{B} 7\n",
        f"{A}\ttai chi\r\n{B}\t7\r\n",
        f'"{A}" "tai chi"\n"{B}" 7',
        f"# my list\n\n  ./{A}   tai chi \n# old.mp4 1\n{B} 120 7\n",
        f'{A},tai chi\n"{B}",7\n',
        f"{A};tai chi\n{B};7.0\n;\n",
        f"{A}|tai chi\n{B}|7\n",
        f"Train/test clips\n# from shared/lists\nlabel|path\ntai chi|{A}\n7|{B}\n",
        f"#exported in May, by Ana\n{A}|tai chi\n{B}|120|7\n",
        f"path label\n{A} tai chi\n{B} 7\n",
        f"Video class list\npath label\n{A} tai chi\n{B} 7\n",
        f'label path\n"tai chi" "{A}"\n7 "{B}"\n',
        f'Clips of May\n{A},tai chi\n"{B}",7\n',
        f'#,path,label\n1,{A},tai chi\n2,"{B}",7\n',
        f'id,path,label\r1,"{A}" , "tai chi"\r2,"{B}",7\r',
        f'Exported by,Ana\npath,label\n{A},tai chi\n\ufeffpath,label\n"{B}",7\n',
        f'\ufeffClips of May,,\n,,\nClass, Notes, File Name\ntai chi,"x, y",{A}\n7,,"{B}"\n',
        f"sep=;\nPATH;LABEL;\n{A.replace('/', chr(92))};tai chi;\nPATH;LABEL;\n{B};7;\n",
    ],
)
def test_list_dialects_give_same_entries(tmp_path, text):
    entries = manifests.read_entries(write_file(tmp_path / "list.csv", text))
    assert [(entry.path, entry.label) for entry in entries] == [(A, "tai chi"), (B, "7")]


@pytest.mark.parametrize("head", ["", "path\n", "Video list\nFile name\n"])
def test_paths_may_contain_separators(tmp_path, head):
    entries = manifests.read_entries(
        write_file(tmp_path / "list.txt", f"{head}{A}\n{B}\nd, e.mp4\n")
    )
    assert entries == [manifests.Entry(A), manifests.Entry(B), manifests.Entry("d, e.mp4")]


def test_frame_count_column_is_skipped(tmp_path):
    entries = manifests.read_entries(
        write_file(tmp_path / "list.txt", "a/my clip 120 3\nb/c.mp4 4\n")
    )
    assert entries == [manifests.Entry("a/my clip", "3"), manifests.Entry("b/c.mp4", "4")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4 1".encode("utf-16"), "Save it as UTF-8"),
        ("\n\n", "names no videos"),
        ("a.mp4,cat,indoors\nb.mp4,dog,outdoors", "extra column 'cat'"),
        ("path,split\na.mp4,holdout", "'holdout'; write train, val or test"),
        ("a.mp4 cat\na.mp4 dog", "both 'cat' and 'dog'"),
        ("gone.mp4\nlost.mp4", "None of the 2 videos"),
    ],
)
def test_ambiguous_list_is_rejected(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        sources.open_dataset(write_file(create_files(tmp_path, "a.mp4") / "list.txt", text))


def test_space_separated_header_assigns_split_column(tmp_path):
    text = f"path label split\n{A} tai chi train\nb.mp4 toy train test\n"
    assert manifests.read_entries(write_file(tmp_path / "list.txt", text)) == [
        manifests.Entry(A, "tai chi", "train"),
        manifests.Entry("b.mp4", "toy train", "test"),
    ]


@pytest.mark.parametrize("name", ["a1.3gp", "stack.tif", "stack.TIFF"])
def test_video_extension_ends_space_separated_path(tmp_path, name):
    entries = manifests.read_entries(write_file(tmp_path / "list.txt", f"{name} cell division\n"))
    assert entries == [manifests.Entry(name, "cell division")]


@pytest.mark.parametrize("first_row", ["./video,1", "clip 1", "./total 1"])
def test_first_row_that_resembles_header_is_kept(tmp_path, first_row):
    second_row = "./b,2" if "," in first_row else "./b 2" if "/" in first_row else "b 2"
    entries = manifests.read_entries(
        write_file(tmp_path / "list.txt", f"{first_row}\n{second_row}\n")
    )
    assert [entry.label for entry in entries] == ["1", "2"]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a.mp4,class 1\nb.mp4,class 2\n", ["class 1", "class 2"]),
        (
            "a.mp4 3 point shot\nb.mp4 toy train\nc.mp4 run\nd.mp4 run",
            ["3 point shot", "toy train", "run", "run"],
        ),
        ("my clips/a.mp4 tai chi\nframes/b 120 7\n", ["tai chi", "7"]),
        ("101 45 3\n102 50 0\n", ["3", "0"]),
    ],
)
def test_labels_are_read_without_header(tmp_path, text, labels):
    assert [
        entry.label for entry in manifests.read_entries(write_file(tmp_path / "list.txt", text))
    ] == labels


def test_metadata_columns_need_no_label_column(tmp_path):
    text = ",path,duration,notes\n0,a.mp4,1.5,dark\n"
    assert manifests.read_entries(write_file(tmp_path / "list.csv", text)) == [
        manifests.Entry("a.mp4")
    ]


def test_empty_label_under_header_is_reported_with_its_line(tmp_path, caplog):
    create_files(tmp_path, "a.mp4", "b.mp4")
    dataset = sources.open_dataset(
        write_file(tmp_path / "list.csv", "path,label\na.mp4,x\nb.mp4,\n")
    )
    assert list_names_and_labels(dataset.train) == [("a.mp4", "x"), ("b.mp4", None)]
    assert "1 of 2 listed videos have no label" in caplog.text and "line 3" in caplog.text


def test_written_csv_round_trips(tmp_path):
    labels = ["-1", "=x", "+", "@home", 'say "hi", twice', "#1", "a;b", "'tis", None]
    rows = [[f"-{index}, a.mp4", label, "test"] for index, label in enumerate(labels)]
    file = write_file(tmp_path / "list.csv", format_csv([["path", "label", "split"], *rows]))
    assert manifests.read_entries(file) == [manifests.Entry(*row) for row in rows]


@pytest.mark.parametrize("text", ["{0}/a.mp4 {0}\n{1}/b.mp4 {1}\n", "{0}/a.mp4\n{1}/b.mp4\n"])
def test_labels_are_normalized_to_nfc(tmp_path, text):
    decomposed, composed = (unicodedata.normalize(form, "pli\xe9") for form in ("NFD", "NFC"))
    create_files(tmp_path, f"{decomposed}/a.mp4", f"{composed}/b.mp4")
    dataset = sources.open_dataset(
        write_file(tmp_path / "list.txt", text.format(decomposed, composed))
    )
    assert [video.label for video in dataset.train] == [composed, composed]


def test_long_list_is_read_completely(tmp_path):
    rows = "".join(f"class {i % 400}/video {i}.mp4 {i % 400}\n" for i in range(32_000))
    assert len(manifests.read_entries(write_file(tmp_path / "list.txt", rows))) == 32_000


def test_list_matches_reencoded_files(tmp_path, caplog):
    create_files(tmp_path, "x/1.mp4", "x/2.mp4", "y/3.mp4", "unlisted.mp4")
    text = f"path,label,split\nx/1.avi,Cat,Train\n{tmp_path}/y/3.mp4,cat,test\ny/2.mp4,dog,train"
    dataset = sources.open_dataset(write_file(tmp_path / "list.csv", text))
    assert [(v.path, v.label) for v in (*dataset.train, *dataset.test)] == [
        (str(tmp_path / name), "Cat") for name in ("x/1.mp4", "y/3.mp4")
    ]
    assert dataset.missing == {"train": ["y/2.mp4"]} and "1 of 2 listed train" in caplog.text


def test_ucf101_lists_match_partial_copy(tmp_path):
    push, rope = "HandstandPushups/v_Hand{}tandPushups_g0{}", "JumpRope/v_JumpRope_g01"
    names = [push.format("s", 1), push.format("S", 2), rope]
    data = create_files(
        tmp_path / "data", f"train/{names[0]}.mp4", *(f"test/{n}.mp4" for n in names[1:])
    )
    first, second = (push.format("S", group) for group in (1, 2))
    for name, text in {
        "classInd.txt": "1 HandstandPushups\r\n2 JumpRope\r\n",
        "trainlist01.txt": f"{first}.avi 1\r\n",
        "testlist01.txt": f"{second}.avi\r\n",
        "trainlist02.txt": f"{second}.avi 1\r\n{rope}.avi 2\r\nJumpRope/gone.avi 2\r\n",
        "testlist02.txt": f"{first}.avi\r\n",
    }.items():
        write_file(tmp_path / "lists" / "ucfTrainTestlist" / name, text)
    dataset = sources.open_dataset(data, tmp_path / "lists", 2)
    assert [video.label for video in dataset.train] == ["HandstandPushups", "JumpRope"]
    assert list_names_and_labels(dataset.test) == [(f"train/{names[0]}.mp4", "HandstandPushups")]
    assert dataset.missing == {"train": ["JumpRope/gone.avi"]}


def test_unknown_split_number_is_rejected(tmp_path):
    data = create_files(tmp_path / "data", "a/a.avi")
    for number in (1, 2):
        write_file(tmp_path / "lists" / f"trainlist0{number}.txt", "a/a.avi 1")
    with pytest.raises(ArgumentError, match=r"no split 3\. Set split to one of 1, 2"):
        sources.open_dataset(data, tmp_path / "lists", 3)


def test_hmdb51_marks_set_split(tmp_path):
    create_files(
        tmp_path / "data", "brush_hair/#a,b;_0.mp4", "brush_hair/b.avi", "brush_hair/c.avi"
    )
    text = "#a,b;_0.avi 1 \nb.avi 2 \nc.avi 0 \n"
    write_file(tmp_path / "lists" / "brush_hair_test_split1.txt", text)
    dataset = sources.open_dataset(tmp_path / "data", tmp_path / "lists")
    assert list_names_and_labels(dataset.train) == [("brush_hair/#a,b;_0.mp4", "brush_hair")]
    assert list_names_and_labels(dataset.test) == [("brush_hair/b.avi", "brush_hair")]


def test_kinetics_ids_match_clips(tmp_path):
    create_files(tmp_path / "data", "air_drumming/-a_B_000007_000017.mp4", "clips/c.mkv")
    head = "label,youtube_id,time_start,time_end,split,is_cc\n"
    write_file(tmp_path / "lists" / "k400_train.csv", f"{head}air drumming,-a_B,7,17,train,0\n")
    write_file(
        tmp_path / "lists" / "k400_val.csv", f'{head}"zumba",c,0,10,val,0\nzumba,d,0,10,val,0\n'
    )
    dataset = sources.open_dataset(tmp_path / "data", tmp_path / "lists")
    assert [video.label for video in (*dataset.train, *dataset.val)] == ["air drumming", "zumba"]
    assert dataset.missing == {"val": ["d_000000_000010"]}


def test_missing_video_ignores_same_name_elsewhere(tmp_path):
    create_files(tmp_path / "data", "test/cat/1.mp4", "train/dog/2.mp4", "bird/3.mp4")
    write_file(tmp_path / "lists" / "train.txt", "train/cat/1.mp4\ntrain/dog/2.mp4\ncat/3.mp4")
    write_file(tmp_path / "lists" / "test.txt", "test/cat/1.mp4\ncat/2.mp4")
    dataset = sources.open_dataset(tmp_path / "data", tmp_path / "lists")
    assert (list_names_and_labels(dataset.train), len(dataset.test)) == (
        [("train/dog/2.mp4", "dog")],
        1,
    )
    assert dataset.missing == {"train": ["train/cat/1.mp4", "cat/3.mp4"], "test": ["cat/2.mp4"]}


def test_video_in_two_splits_is_held_out(tmp_path):
    create_files(tmp_path, "a/1.mp4", "a/2.mp4")
    write_file(tmp_path / "train.txt", "a/1.mp4\na/2.mp4")
    write_file(tmp_path / "test.txt", "A/2.avi")
    dataset = sources.open_dataset(tmp_path, tmp_path)
    assert list_names_and_labels(dataset.train) == [("a/1.mp4", "a")] and len(dataset.leaks) == 1


def test_official_lists_read_unchanged(real_data):
    dataset = sources.open_dataset(real_data / "ucf101_10", real_data / "splits")
    assert (len(dataset.train) + len(dataset.leaks), len(dataset.test)) == (528, 212)
    assert [len(dataset.missing[split]) for split in ("train", "test")] == [9537 - 528, 3783 - 212]
    assert all(video.name.startswith("test/") for video in dataset.test)
    hmdb = sources.splits.read_split_lists(real_data / "splits" / "testTrainMulti_7030_splits", 3)
    assert [e.split for e in next(iter(hmdb.values()))].count("test") == 1530
    kinetics = manifests.read_entries(real_data / "splits" / "kinetics-400_val.csv")
    assert len({entry.label for entry in kinetics}) == 400
