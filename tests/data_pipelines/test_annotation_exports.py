"""The files of BORIS, ELAN and EPIC-KITCHENS."""

import shutil

import pytest

from data_pipelines import sources
from data_pipelines.errors import UserError
from tests.data_pipelines.list_files import write_file
from tests.data_pipelines.recordings import list_rows

BORIS_7_TABULAR = """\
Observation id,nest,,,,,,,
,,,,,,,,
Media file(s),,,,,,,,
Player #1,C:\\field\\a.mp4,,,,,,,
Player #1,C:\\field\\b.mp4,,,,,,,
Player #2,C:\\field\\side.mp4,,,,,,,
Observation date,2024-05-01 09:00:00,,,,,,,
Time offset (s),0.0,,,,,,,
independent variables,,,,,,,,
variable,value,,,,,,,
Time,Media file path,Total length,FPS,Subject,Behavior,Behavioral category,Comment,Status
1.000,C:\\field\\a.mp4,16.000,25.0,hen,feed,,,START
1.500,C:\\field\\a.mp4,16.000,25.0,chick,feed,,"late, again",START
2.000,C:\\field\\a.mp4,16.000,25.0,hen,feed,,,STOP
3.000,C:\\field\\a.mp4,16.000,25.0,chick,feed,,,STOP
7.000,C:\\field\\a.mp4,16.000,25.0,hen,rest,,,START
9.500,C:\\field\\b.mp4,16.000,25.0,hen,rest,,,STOP
12.000,C:\\field\\b.mp4,16.000,25.0,hen,peck,,,POINT
"""
BORIS_7_AGGREGATED = """\
Observation id,Observation date,Description,Media file,Total length,FPS,Subject,Behavior,\
Behavioral category,Modifiers,Behavior type,Start (s),Stop (s),Duration (s),Comment start,\
Comment stop
nest,2024-05-01,,b.mp4,16.000,25.0,hen,peck,,,POINT,12.000,12.000,NA,,
nest,2024-05-01,,a.mp4,16.000,25.0,hen,feed,,,STATE,1.000,2.000,1.000,,
nest,2024-05-01,,a.mp4,16.000,25.0,hen,rest,,,STATE,7.000,9.500,2.500,,
nest,2024-05-01,,a.mp4,16.000,25.0,chick,feed,,,STATE,1.500,3.000,1.500,,
""".replace(",", "\t")
OBSERVATION = (
    "nest,2024-05-01 09:00:00,Media file,player #1:/field/a.mp4;/field/b.mp4|player #2:side.mp4,"
    "100,8.000;8.000|16.000"
)
COLUMNS = (
    "Observation id,Observation date,Observation type,Source,Time offset (s),Media duration (s)"
)
BORIS_8_TABULAR = f"""\
{COLUMNS},Subject,Behavior,Modifier #1,Behavior type,Time,Media file name,Image index,Comment
{OBSERVATION},hen,feed,left,START,101.000,/field/a.mp4,25,
{OBSERVATION},hen,feed,right,START,101.500,/field/a.mp4,38,
{OBSERVATION},hen,feed,left,STOP,102.000,/field/a.mp4,50,
{OBSERVATION},hen,feed,right,STOP,103.000,/field/a.mp4,75,
{OBSERVATION},hen,rest,,START,107.000,/field/a.mp4,175,
{OBSERVATION},hen,rest,,STOP,109.500,/field/b.mp4,38,
{OBSERVATION},hen,peck,,POINT,112.000,/field/b.mp4,100,
"""
BORIS_8_AGGREGATED = f"""\
{COLUMNS},Subject,Behavior,Behavior type,Start (s),Stop (s),Duration (s),Media file name
{OBSERVATION},hen,feed,STATE,101.000,102.000,1.000,/field/a.mp4
{OBSERVATION},chick,feed,STATE,101.500,103.000,1.500,/field/a.mp4
{OBSERVATION},hen,rest,STATE,107.000,109.500,2.500,/field/a.mp4
{OBSERVATION},hen,peck,POINT,112.000,112.000,NA,/field/b.mp4
"""
ELAN_DEFAULT = """\
hands\tAda\t00:00:01.200\t1.2\t00:00:02.000\t2.0\t00:00:00.800\t0.8\twave
hands\tAda\t00:00:03.000\t3.0\t00:00:04.500\t4.5\t00:00:01.500\t1.5\t7
"""
ELAN_COLUMNS = """\
Begin Time - hh:mm:ss.ms\tEnd Time - hh:mm:ss.ms\tDuration - hh:mm:ss.ms\thands\thead
00:00:01.200\t00:00:02.000\t00:00:00.800\twave\t
00:00:03.000\t00:00:04.500\t00:00:01.500\t\t7
"""
ELAN_DOCUMENT = """\
<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT FORMAT="3.0" VERSION="3.0">
  <HEADER TIME_UNITS="milliseconds">
    <MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/lab/a.wav" MIME_TYPE="audio/x-wav"/>
    <MEDIA_DESCRIPTOR MEDIA_URL="file:///D:/lab/a.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="1000"/>
  </HEADER>
  <TIME_ORDER>
    <TIME_SLOT TIME_SLOT_ID="ts1" TIME_VALUE="200"/>
    <TIME_SLOT TIME_SLOT_ID="ts2" TIME_VALUE="1000"/>
    <TIME_SLOT TIME_SLOT_ID="ts3" TIME_VALUE="2000"/>
    <TIME_SLOT TIME_SLOT_ID="ts4" TIME_VALUE="3500"/>
  </TIME_ORDER>
  <TIER TIER_ID="wave"><ANNOTATION>
    <ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="ts1" TIME_SLOT_REF2="ts2">
      <ANNOTATION_VALUE/>
    </ALIGNABLE_ANNOTATION>
  </ANNOTATION></TIER>
  <TIER TIER_ID="head"><ANNOTATION>
    <ALIGNABLE_ANNOTATION ANNOTATION_ID="a2" TIME_SLOT_REF1="ts3" TIME_SLOT_REF2="ts4">
      <ANNOTATION_VALUE>7</ANNOTATION_VALUE>
    </ALIGNABLE_ANNOTATION>
  </ANNOTATION></TIER>
</ANNOTATION_DOCUMENT>
"""
ELAN_ROWS = [("a.mp4", 1.2, 2, "wave"), ("a.mp4", 3, 4.5, "7")]
EPIC_100 = """\
narration_id,participant_id,video_id,narration_timestamp,start_timestamp,stop_timestamp,\
start_frame,stop_frame,narration,verb,verb_class,noun,noun_class,all_nouns,all_noun_classes
P90_01_0,P90,P90_01,00:00:01.089,00:00:01.20,00:00:02.00,72,120,lift jar,lift,4,jar,9,['jar'],[9]
P90_01_1,P90,P90_01,,00:00:03.00,00:00:04.50,180,270,fill jar,fill,2,jar,9,"['jar', 'tea']","[9, 1]"
"""
EPIC_55 = """\
uid,participant_id,video_id,narration,start_timestamp,stop_timestamp,start_frame,stop_frame,verb,\
verb_class,noun,noun_class,all_nouns,all_noun_classes
0,P90,P90_01,lift jar,00:00:01.20,00:00:02.00,72,120,lift,4,jar,9,['jar'],[9]
1,P90,P90_01,fill jar,00:00:03.00,00:00:04.50,180,270,fill,2,jar,9,"['jar', 'tea']","[9, 1]"
"""
EPIC_TEST = """\
uid,participant_id,video_id,start_timestamp,stop_timestamp,start_frame,stop_frame
0,P90,P90_01,00:00:01.20,00:00:02.00,72,120
1,P90,P90_01,00:00:03.00,00:00:04.50,180,270
"""


@pytest.fixture
def root(tmp_path, numbered_recording):
    (tmp_path / "videos/P90").mkdir(parents=True)
    for name in ("a.mp4", "b.mp4", "P90/P90_01.MP4"):
        shutil.copy(numbered_recording, tmp_path / "videos" / name)
    return tmp_path / "videos"


def read_export(root, text, name="export.csv"):
    """Returns the rows, which are equal for a table beside the videos and as their splits."""
    table = write_file(root / name, text)
    rows = list_rows(sources.list_dataset(table).videos)
    assert list_rows(sources.list_dataset(root.parent, table).videos) == rows
    return rows


@pytest.mark.parametrize(
    "text",
    [BORIS_7_TABULAR, BORIS_7_AGGREGATED, BORIS_8_TABULAR, BORIS_8_AGGREGATED],
    ids=["7 tabular", "7 aggregated", "8 tabular", "8 aggregated"],
)
def test_boris_observation_of_two_files(root, text):
    assert read_export(root, text) == [
        ("a.mp4", 1, 2, "feed"),
        ("a.mp4", 1.5, 3, "feed"),
        ("a.mp4", 7, 8, "rest"),
        ("b.mp4", 0, 1.5, "rest"),
        ("b.mp4", 3.5, 4.5, "peck"),
    ]


def test_boris_observations_have_separate_time_axes(root):
    header, row = BORIS_7_AGGREGATED.replace("16.000", "8.000").splitlines()[::2][:2]
    other = row.replace("nest", "barn").replace("a.mp4", "b.mp4")
    rows = read_export(root, f"{header}\n{row}\n{other}")
    assert rows == [("a.mp4", 1, 2, "feed"), ("b.mp4", 1, 2, "feed")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BORIS_7_TABULAR.replace("hen,feed,,,STOP", "cock,feed,,,STOP"), "14 .*without a START"),
        (BORIS_7_TABULAR.replace("rest,,,STOP", "rest,,,POINT"), "line 16 .*without a STOP"),
        (BORIS_7_TABULAR.replace("12.000", "17.000"), "line 18, has the segment from 9"),
        (BORIS_7_TABULAR.replace("a.mp4", "c.mp4"), "depend on the duration of 'C:/field/c.mp4'"),
        (BORIS_7_AGGREGATED.replace("a.mp4", "b.mp4"), "lasts 16 s, but the files"),
        (BORIS_8_AGGREGATED.replace("102.000", "100.5"), "line 2 .*reversed"),
        (BORIS_8_AGGREGATED.replace("101.000", "99"), "line 2 .*precedes the time offset"),
        (BORIS_7_AGGREGATED + "Total" + "\t" * 11 + "21.5\t26.5\t\t\t", "line 6 .*no behavior"),
    ],
    ids=range(8),
)
def test_invalid_boris_export_is_rejected(root, text, cause):
    with pytest.raises(UserError, match=cause):
        read_export(root, text)


def test_simultaneous_events_keep_first_label_with_warning(root, caplog):
    text = BORIS_8_AGGREGATED + f"{OBSERVATION},chick,beg,STATE,101.000,102.000,1.000,a.mp4"
    assert read_export(root, text) == read_export(root, BORIS_8_AGGREGATED)
    assert "as both 'feed' and 'beg'" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", ELAN_DEFAULT),
        ("a.txt", ELAN_COLUMNS),
        ("a.txt", "hands\t\t1.2\t2.0\twave\nhands\t\t3.0\t4.5\t7\n"),
        ("a.txt", "1.2\t2.0\t0.8\twave\n3.0\t4.5\t1.5\t7\n"),
        ("a.txt", "hands\t1\t1200\t2000\t800\twave\nhands\t1\t3000\t4500\t1500\t7\n"),
        ("a.txt", "wave\t\t1.2\t2.0\t0.8\t\n7\t\t3.0\t4.5\t1.5\t\n"),
        ("a.csv", '"hands","",1.2,2.0,0.8,"wave"\n"hands","",3.0,4.5,1.5,"7"\n'),
        ("a.txt", "Anfangszeit - msec\tDauer - msec\thands\n1200\t800\twave\n3000\t1500\t7\n"),
        ("x.txt", '"#file:///D:/my%20lab/a.mp4 -- offset: 0, duration: 8"\n\n' + ELAN_DEFAULT),
        (
            "x.txt",
            "#file:///lab/a.wav -- offset: 5\n#file:///lab/a.mp4 -- offset: 0\n" + ELAN_COLUMNS,
        ),
        ("x.txt", ELAN_DEFAULT.replace("\n", "\ta.eaf\tD:\\lab\\a.eaf\n")),
        ("x.eaf", ELAN_DOCUMENT),
        ("a.csv", ELAN_DEFAULT.replace("\t", ";").replace(".", ",")),
        ("a.txt", "x\tEnd Time - ss.msec\tBegin Time - ss.msec\nwave\t2\t1.2\n7\t4.5\t3\n"),
    ],
    ids=range(14),
)
def test_elan_layouts(root, name, text):
    assert read_export(root, text, name) == ELAN_ROWS


def test_several_elan_tiers_warn(root, caplog):
    read_export(root, ELAN_COLUMNS, "a.txt")
    assert "2 tiers, such as 'hands' and 'head'" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", '"#file:///a.mp4 -- offset: 40"\n' + ELAN_DEFAULT, "line 1 .*has an offset"),
        ("a.txt", ELAN_DEFAULT + "Total\t2\n", "line 3"),
        ("a.txt", ELAN_COLUMNS.replace("hh:mm:ss.ms", "PAL"), "Export both as hh:mm:ss.ms"),
        ("a.eaf", ELAN_DOCUMENT.replace(' TIME_VALUE="200"', ""), "a1, is not aligned"),
        ("a.eaf", ELAN_DOCUMENT.replace("3500", "9500"), "annotation a2, has the segment"),
        ("a.eaf", ELAN_DOCUMENT[:300], "is not an ELAN file"),
    ],
    ids=range(6),
)
def test_invalid_elan_export_is_rejected(root, name, text, cause):
    with pytest.raises(UserError, match=cause):
        read_export(root, text, name)


@pytest.mark.parametrize(
    ("text", "labels"),
    [(EPIC_100, ["4", "2"]), (EPIC_55, ["4", "2"]), (EPIC_TEST, [None, None])],
    ids=["100", "55", "test"],
)
def test_epic_kitchens_uses_timestamps_and_verb_classes(root, text, labels):
    dataset = sources.list_dataset(root, write_file(root.parent / "epic.csv", text))
    assert list_rows(dataset.train) == [
        ("P90_01.MP4", 1.2, 2, labels[0]),
        ("P90_01.MP4", 3, 4.5, labels[1]),
    ]


def test_epic_kitchens_directory_as_published(root):
    header, first, second = EPIC_100.splitlines()
    tables = {
        "train": f"{header}\n{first}",
        "validation": f"{header}\n{second}",
        "unseen_participant_ids_test": "participant_id\nP91",
        "verb_classes": "id,key,instances,category\n0,lift,['lift'],move",
    }
    for name, text in tables.items():
        write_file(root.parent / f"annotations/EPIC_100_{name}.csv", text)
    dataset = sources.list_dataset(root, root.parent / "annotations")
    assert {split: len(videos) for split, videos in dataset.splits.items()} == {
        "train": 1,
        "val": 1,
    }
