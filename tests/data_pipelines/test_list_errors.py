"""An uncertain row or column is an error that names it."""

import pytest

from data_pipelines.errors import UserError
from data_pipelines.sources import manifests
from tests.data_pipelines.list_files import write_file


def get_error(tmp_path, text):
    with pytest.raises(UserError) as error:
        manifests.read_entries(write_file(tmp_path / "list.csv", text))
    assert "list.csv" in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("text", "line_number", "cause"),
    [
        ('path,label\na.mp4,"run\nb.mp4,jump\n', 2, "quote does not close"),
        ('a.mp4,x\nb.mp4,"run\nc.mp4,x\nd.mp4,jump"\n', 2, "quote does not close"),
        ('a.mp4 run\nb.mp4 "tai chi\n', 2, "quote does not close"),
        ('path,label\n"a.mp4,run",x\n', 2, "continues after its extension"),
        ('a.mp4 "run" "jump"\n', 1, "extra column 'run'"),
        ("a.mp4 1\nb.mp4 2\n\n# end\nTotal 24\n", 5, "footer"),
        ("a.mp4\nb.mp4\nTotal 24\n", 3, "footer"),
        ("path,label\na.mp4,run\nCount,24\n", 3, "footer"),
        ("frames/a 1\nframes/b 2\nSum 24\n", 3, "footer"),
        ("path,label\na.mp4,run\nTotal 24\n", 3, "has 1 cell"),
        ("path,label\na.mp4,run, fast\n", 2, "has 3 cell"),
        ("path,label,split\na.mp4,train\n", 2, "has 2 cell"),
        ("a.mp4,run\nb.mp4\nc.mp4,run\n", 2, "has 1 cell"),
        ("a.mp4,run\nb.mp4,run,fast\nc.mp4,run\n", 2, "extra column 'run'"),
        ("a.mp4 1\nb.mp4,2\nc.mp4 3\n", 2, "has 1 cell"),
        ("a.mp4 run b.mp4 jump\n", 1, "has a file name"),
        ("a.mp4,b.mp4\nc.mp4,d.mp4\n", 1, "has a file name"),
        ("run,clips/a.mp4\njump,clips/b.mp4\n", 1, "add a header"),
        ("video,1\nb,2\n", 2, "column '1'"),
        ("a\nb,1\nc,2\n", 1, "could be a row"),
        ("path,label\na.mp4,run\n,jump\n", 3, "path '' is empty"),
        ("path,label\na.mp4,run\n#REF!,jump\n", 3, "no extension"),
        ("a 1\nb.mp4 2\n", 1, "'./a'"),
        ("Video list\na.mp4\n", 1, "title"),
        ("a,run\nid,label\nz,jump\n", 1, "could be a row"),
        ("a.mp4,run\npath,label\nz.mp4,jump\n", 2, "'path' has no extension"),
        ("id,label\na,run\nlabel,id\njump,b\n", 3, "column name"),
        ("\x1b[32ma.mp4 run\n", 1, "not plain UTF-8"),
        ("movie,label\na.mp4,run\n", 1, "Add a header"),
        ("label,path\nrun,a.mp4\n# of steps,b.mp4\n", 3, "could be a row"),
        ("frames/a 1\n#frames/b 2\n", 2, "could be a row"),
        ("a.mp4 run\nb.mp4\n", 2, "has 1 cell"),
        ("a.mp4,run,train\nb.mp4,,test\n", 1, "extra column 'run'"),
        ("a.mp4 1 3 5\nb.mp4 1 2\nc.mp4 2\n", 1, "extra column '1'"),
        ("a.mp4 2\nb.mp4 4 6\n", 2, "only some rows have two numbers"),
        ("a.mp4 4 6\nb.mp4 1 2\n", 2, "extra column '1'"),
        ("a.mp4 2\nb.mp4 1,3\n", 2, "only one label"),
        ("path,labels\na.mp4,1 3 5\n", 2, "only one label"),
        ("path,labels\na.mp4,\"['run', 'jump']\"\n", 2, "only one label"),
        ("path,label\na.mp4,run\nb.mp4,jump\nc.mp4,run|jump\n", 4, "only one label"),
        (
            "frames/a 2 10 0\nframes/b 5 10 1\n",
            1,
            "extra column '2' may be a label, a split or a frame",
        ),
        ("a.mp4 run train\nb.mp4 jump test\n", 1, "split name"),
        ("a.mp4,train\nb.mp4,test\nc.mp4,tset\n", 1, "split name"),
        ("a.mp4 0.5 1.5 run\n", 1, "may be another column"),
        ("a.mp4 120 run\nb.mp4 80 jump\n", 1, "may be another column"),
        ("path label notes\na.mp4 tai chi dark\n", 2, "has 4 cell"),
        ("path,split\na.mp4,train\nb.mp4,\n", 3, "write train, val or test"),
        ("youtube_id,time_start,time_end\nabc,,10\n", 2, "number of seconds"),
        ("youtube_id;time_start;time_end\nabc;1.036;1.046\n", 2, "whole number"),
        ("path,label\na.mp4,run\nb.mp4,#N/A\n", 3, "missing value"),
        ("a.mp4 run\nb.mp4 run # blurred\n", 2, "its own line"),
        ("frames/a,run,extra\npath,label\nframes/b,run\n", 1, "could be a row"),
        ("path,label,debut\na.mp4,run,0\na.mp4,run,3\n", 3, "column 'debut'"),
        (b"a.mp4 run\nb.mp4 pli\xe9\n", 2, "Save it as UTF-8"),
    ],
)
def test_uncertain_row_is_rejected_with_its_line_number(tmp_path, text, line_number, cause):
    message = get_error(tmp_path, text)
    assert f"line {line_number}" in message and cause in message


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize(
    "column",
    [
        *("start", "END", "start_timestamp", "stop_frame", "onset", "offset", "time_start"),
        *("startTime", "endframe", "t_begin", "start(s)", "from", "out_point", "first_frame"),
        *("action_end", "event_start_time"),
    ],
)
def test_segment_column_is_rejected_by_name(tmp_path, column, separator):
    text = f"video,{column}\na.mp4,3\n".replace(",", separator)
    assert f"column {column!r} selects a segment" in get_error(tmp_path, text)


@pytest.mark.parametrize("column", ["gender", "weekend", "start_date", "topic"])
def test_segment_like_column_is_ignored(tmp_path, column):
    file = write_file(tmp_path / "list.csv", f"path,label,{column}\na.mp4,run,3\n")
    assert manifests.read_entries(file) == [manifests.Entry("a.mp4", "run")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("video_id,verb\na,stir\n", "column 'verb', with values such as 'stir'"),
        ("path tag\na.mp4 stir\n", "Add a header"),
        (",path\nrun,a.mp4\n", "column ''"),
        ("path,,split\na.mp4,1,val\nb.mp4,1,val\n", "column ''"),
        ("path,label,verb\na.mp4,,stir\n", "column 'verb'"),
        ("path,train/test\na.mp4,train\n", "column 'train/test'"),
        ("path,name\na.mp4,stir\n", "column 'name'"),
        ("path,label,usage\na.mp4,run,test\n", "column 'usage'"),
        ("path,label,usage\na.mp4,run,\nb.mp4,run,\nc.mp4,run,test\n", "column 'usage'"),
        ("path,label,test\na.mp4,run,1\n", "column 'test'"),
        ("path,label,is_test\na.mp4,run,1\n", "column 'is_test'"),
        ("path,label,class\na.mp4,run,1\n", "'label' and 'class' could both be the label"),
        ("file,video\na.mp4,b.mp4\n", "'file' and 'video' could both be the path"),
        ("path,split,subset\na.mp4,train,test\n", "'split' and 'subset' could both be the split"),
    ],
)
def test_uncertain_column_is_rejected_by_name(tmp_path, text, cause):
    assert cause in get_error(tmp_path, text)


@pytest.mark.parametrize("text", ['[\n{"id": "a"}\n]', '{"path": "a.mp4"}\n', '["a.mp4"]'])
def test_json_is_rejected_under_any_extension(tmp_path, text):
    assert "JSON format, which is unsupported" in get_error(tmp_path, text)


@pytest.mark.parametrize("name", ["a.json", "a.JSONL", "a.xlsx", "a.ods", "a.parquet"])
def test_unsupported_table_error_suggests_csv(tmp_path, name):
    with pytest.raises(UserError, match=r"unsupported\. Convert it to a UTF-8 CSV file"):
        manifests.check_format(tmp_path / name)


def test_label_word_is_not_frame_count(tmp_path):
    (tmp_path / "list.txt").write_text("path frames label\na.mp4 90 run\nb.mp4 tai chi\n")
    with pytest.raises(UserError, match=r"line 3 .*'frames'"):
        manifests.read_entries(tmp_path / "list.txt")
