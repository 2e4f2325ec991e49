import itertools
from pathlib import Path

import numpy as np
import pytest

import temporal_jax
from data_pipelines import sources
from data_pipelines.errors import ArgumentError
from temporal_jax.cli.main import main
from temporal_jax.exploration import clustering
from tests.exploration import files


def list_segments(states, window=2.0, hop=1.0, **options):
    rows = temporal_jax.cluster(files.write_windows("e.npz", states, window, hop), **options)
    return [(path, start, end, int(label[-1])) for path, start, end, label, _ in rows]


def test_segments_meet_in_middle_of_overlap():
    assert list_segments({"a": "0000111", "b": "11111"}, clusters=2) == [
        ("a", 0, 4.5, 2),
        ("a", 4.5, 8, 1),
        ("b", 0, 6, 1),
    ]


@pytest.mark.parametrize(("smoothing", "expected_count"), [(None, 2), (0, 4), (99, 1)])
def test_smoothing_removes_outliers(smoothing, expected_count):
    segments = list_segments({"a": "00010001111"}, clusters=2, smoothing=smoothing)
    assert len(segments) == expected_count


def test_smoothing_stays_within_recording():
    segments = list_segments({"a": "00000", "b": "1", "c": "00000"}, clusters=2, smoothing=9)
    assert [label for *_, label in segments] == [1, 2, 1]


def test_gaps_between_windows_stay_unlabeled():
    assert list_segments({"a": "00"}, 1, 3, clusters=1) == [("a", 0, 1, 1), ("a", 3, 4, 1)]


def test_result_is_independent_of_chunks(monkeypatch):
    states = {"a": "".join(map(str, np.random.default_rng(0).integers(0, 8, 100)))}
    expected = list_segments(states, smoothing=6)
    monkeypatch.setattr(clustering, "_ROWS_PER_CHUNK", 7)
    assert list_segments(states, smoothing=6) == expected


def test_nested_rows_give_disjoint_segments():
    rng = np.random.default_rng(0)
    start = rng.uniform(0, 100, 80)
    end, embeddings = start + rng.uniform(0.1, 20, 80), rng.normal(size=(80, 4))
    np.savez("e.npz", paths=["a"] * 80, embeddings=embeddings, start=start, end=end, model="")
    rows = temporal_jax.cluster("e.npz")
    assert len(rows) > 7 and all(a.start < a.end <= b.start for a, b in itertools.pairwise(rows))


@pytest.mark.parametrize("row_count", [1, 9])
def test_identical_rows_give_one_cluster(row_count):
    file = files.write_windows("e.npz", {"a": "0" * row_count}, embeddings=np.ones((row_count, 3)))
    assert temporal_jax.cluster(file) == [("a", 0, row_count + 1, "cluster_1", None)]


@pytest.mark.parametrize("out", ["clusters.csv", "tables/new/clusters.csv"])
def test_table_reads_back_as_data(out, tmp_path, monkeypatch):
    names = ["=a.mp4", 'b, "c".mp4', "#d.mp4"]
    for name in names:
        files.write_recording(name, 8)
    file = files.write_windows("e.npz", dict.fromkeys(names, "0000111"))
    assert main(["cluster", file, "--clusters=2", f"--out={out}"]) == 0
    monkeypatch.chdir("/")
    videos = sources.collect_videos(tmp_path / out)
    assert {(Path(v.path).resolve(), v.segment, v.label) for v in videos} == {
        (tmp_path / name, *segment)
        for name in names
        for segment in [((0, 4.5), "cluster_1"), ((4.5, 8), "cluster_2")]
    }


def test_whole_videos_give_list_without_times():
    file = files.write_whole_videos("e.npz", {"a.mp4": 0, "b.mp4": 1, "c.mp4": 0})
    temporal_jax.cluster(file, out="t.csv")
    expected = "path,label\na.mp4,cluster_1\nb.mp4,cluster_2\nc.mp4,cluster_1\n"
    assert Path("t.csv").read_text() == expected


def test_corrected_table_is_kept(capsys):
    arguments = ["cluster", files.write_windows("e.npz", {"a.mp4": "000111"}), "--out=t.csv"]
    assert main(arguments) == main(arguments) == 0
    Path("t.csv").write_text("corrected")
    assert main(arguments) == 1 and "(--overwrite)" in capsys.readouterr().err
    assert Path("t.csv").read_text() == "corrected"


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("clusters", 0), ("clusters", 4), ("clusters", 1.5), ("smoothing", -1), ("out", "a.mp4")],
)
def test_invalid_argument_raises(parameter, value):
    with pytest.raises(ArgumentError, match=str(value)) as error:
        temporal_jax.cluster(files.write_windows("e.npz", {"a": "012"}), **{parameter: value})
    assert error.value.parameter == parameter
