import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.cli.main import main
from temporal_jax.exploration.moments import Moments, Span
from tests.exploration import files

STATES = {"a.mp4": "00011100022", "b.mp4": "22222111000"}


@pytest.fixture
def embeddings():
    return files.write_windows("e.npz", STATES)


def is_overlapping(a, b):
    return a[0] == b[0] and a[1] < b[2] and b[1] < a[2]


def list_spans(results):
    return [(result["path"], result["start"], result["end"]) for result in results]


@pytest.mark.parametrize("seed", range(3))
def test_matches_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    indices, start = rng.integers(0, 3, 200), rng.integers(0, 100, 200).astype(float)
    end, embeddings = start + rng.integers(1, 9, 200), 5 + rng.normal(size=(200, 6))
    centered = embeddings - embeddings.mean(0)
    vectors = centered / np.linalg.norm(centered, axis=1, keepdims=True)
    spans, expected = list(map(Span, indices, start, end)), [0]
    for index in np.argsort(-vectors @ vectors[0]):
        if not any(is_overlapping(spans[index], spans[other]) for other in expected):
            expected.append(index)

    moments = Moments(indices, start, end, embeddings)
    matches = moments.find_matches(moments.normalize_embeddings(embeddings[:1]), 200, spans[0])
    assert [moments.source_indices[match.row_index] for match in matches] == expected[1:]
    similarities = [match.similarity for match in matches]
    np.testing.assert_allclose(similarities, vectors[expected[1:]] @ vectors[0], atol=1e-5)


@pytest.mark.parametrize("is_earlier_format", [False, True])
@pytest.mark.parametrize("bounds", [(3, 7), (4, 6), (4, None), (4.8, 5.1), (3.6, 5.7)])
def test_best_result_is_same_state_elsewhere(bounds, is_earlier_format):
    file = files.write_windows("e.npz", STATES, is_earlier_format=is_earlier_format)
    results = temporal_jax.search(file, "a.mp4", start=bounds[0], end=bounds[1])
    assert results[0]["path"] == "b.mp4" and 5 <= results[0]["start"] <= 7
    spans = [("a.mp4", bounds[0], bounds[1] or 6), *list_spans(results)]
    assert not any(itertools.starmap(is_overlapping, itertools.combinations(spans, 2)))


def test_adjacent_windows_do_not_overlap():
    file = files.write_windows("e.npz", {"a.mp4": "0123" * 10}, window=0.1, hop=0.1)
    assert len(temporal_jax.search(file, "a.mp4", start=0.3, end=0.4, top_k=99)) == 39


def test_query_without_times_excludes_its_recording(embeddings):
    assert {result["path"] for result in temporal_jax.search(embeddings, "a.mp4")} == {"b.mp4"}


def test_whole_videos_have_no_times():
    file = files.write_whole_videos("e.npz", {"a.mp4": 0, "b.mp4": 1, "c.mp4": 0})
    expected = [("c.mp4", None, None), ("b.mp4", None, None)]
    assert list_spans(temporal_jax.search(file, "a.mp4")) == expected


def test_spellings_of_path_are_one_recording(tmp_path):
    Path("link.mp4").symlink_to("a.mp4")
    file = files.write_windows("e.npz", {"a.mp4": "0122", "link.mp4": "0122"}, 1, 1)
    results = temporal_jax.search(file, tmp_path / "link.mp4", start=0)
    assert sorted(list_spans(results)) == [("a.mp4", t, t + 1) for t in (1, 2, 3)]


@pytest.mark.parametrize("has_moved", [False, True])
def test_paths_resolve_from_another_directory(tmp_path, monkeypatch, has_moved):
    for name in STATES:
        Path(name).touch()
    files.write_windows("e.npz", STATES, **{"root": "/moved/away"} if has_moved else {})
    Path("other").mkdir()
    monkeypatch.chdir("other")
    results = temporal_jax.search("../e.npz", "../a.mp4", start=4)
    assert results[0]["path"] == str(tmp_path / "b.mp4")


def test_loaded_index_needs_no_file(embeddings):
    expected = temporal_jax.search(embeddings, "a.mp4", start=4)
    index = temporal_jax.load_index(embeddings)
    Path(embeddings).unlink()
    assert index.search("a.mp4", 4) == temporal_jax.search(index, "a.mp4", start=4) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start": -1}, "start=-1"),
        ({"start": float("nan")}, "start=nan"),
        ({"start": 3, "end": 3}, "end=3. Expected a time after start=3"),
        ({"start": 50}, "end at 12.000 s"),
        ({"top_k": 0}, "top_k=0"),
        ({"query": "typo.mp4"}, "query='typo.mp4' is not a video"),
        ({"query": 3}, "query has type int"),
        ({"query": "new.mp4"}, "records no model"),
    ],
)
def test_invalid_argument_raises(embeddings, arguments, message):
    Path("new.mp4").touch()
    with pytest.raises(UserError, match=message):
        temporal_jax.search(embeddings, **{"query": "a.mp4"} | arguments)


def test_query_that_covers_everything_raises():
    with pytest.raises(UserError, match="overlaps every row"):
        temporal_jax.search(files.write_windows("e.npz", {"a.mp4": "012"}), "a.mp4")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"embeddings": np.zeros(22)}, r"shape \(22,\), not floats"),
        ({"embeddings": np.full((22, 2), np.nan)}, "index 0 is not finite"),
        ({"start": np.zeros(3)}, "for 22 rows"),
        ({"end": np.ones(22)}, "index 1 has start=1.0, end=1.0"),
        ({"paths": np.array([None] * 22)}, "allow_pickle=False"),
    ],
)
def test_invalid_arrays_raise(arrays, message):
    with pytest.raises(UserError, match=message):
        temporal_jax.load_index(files.write_windows("e.npz", STATES, **arrays))


def test_truncated_file_raises(embeddings):
    Path(embeddings).write_bytes(Path(embeddings).read_bytes()[:500])
    with pytest.raises(UserError, match="not a complete"):
        temporal_jax.load_index(embeddings)


def test_command_prints_json_or_table(embeddings, capsys):
    arguments = ["search", embeddings, "--query=a.mp4", "--start=4", "--end=6", "--top-k=2"]
    assert main([*arguments, "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert [list(result) for result in results] == [["path", "start", "end", "similarity"]] * 2
    assert main(arguments) == 0
    start, end = (f"0:0{results[0][key]:.2f}" for key in ("start", "end"))
    assert capsys.readouterr().out.splitlines()[1].split()[1:] == [f"{start}-{end}", "b.mp4"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", ["search --query=a.mp4", "cluster --out=a.csv", "explore --out=a"]
)
def test_command_imports_no_jax(embeddings, options):
    code = (
        "import sys; from temporal_jax.cli.main import main; assert not main(); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, *options.split(), embeddings]
    imported = subprocess.check_output(command, text=True).split()
    assert "numpy" in imported and "jax" not in imported
