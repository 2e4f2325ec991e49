"""Queries that have no rows in the file."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import temporal_jax
from data_pipelines import synthetic
from data_pipelines.errors import ArgumentError
from tests.exploration.models import create_model

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def model(working_directory):
    """An export, two recordings of distinct frames, and a copy of the first."""
    rng = np.random.default_rng(0)
    for name in ("a.mp4", "b.mp4"):
        frames = rng.integers(0, 256, (100, 2, 2, 3), np.uint8).repeat(8, 1).repeat(8, 2)
        synthetic.write_video(Path(name), frames, 25)
    shutil.copy("a.mp4", "copy.mp4")
    temporal_jax.export(create_model(), out="export")
    return temporal_jax.load("export")


@pytest.fixture
def embeddings(model):
    model.write_embeddings(["a.mp4", "b.mp4"], out="e.npz", window=0.4, hop=0.2)
    return "e.npz"


@pytest.mark.parametrize(("window", "start"), [(0.4, 0), (0.4, 2), (0.4, 3.6), (0.04, 2)])
def test_copy_matches_its_original_window(model, window, start):
    model.write_embeddings(["a.mp4", "b.mp4"], out="e.npz", window=window)
    results = temporal_jax.search("e.npz", "copy.mp4", start=start, end=start + window)
    # Adjacent windows that are much shorter than a clip can have the same frames.
    similarities = {(result["path"], result["start"]): result["similarity"] for result in results}
    assert similarities["a.mp4", start] == pytest.approx(1, abs=1e-4)


def test_copy_matches_its_original_video(model):
    model.write_embeddings(["a.mp4", "b.mp4"], out="e.npz")
    best = temporal_jax.search("e.npz", "copy.mp4")[0]
    assert (best["path"], best["similarity"]) == ("a.mp4", pytest.approx(1, abs=1e-4))


def test_part_of_whole_video_excludes_that_video(model):
    model.write_embeddings(["a.mp4", "b.mp4"], out="e.npz")
    assert [r["path"] for r in temporal_jax.search("e.npz", "a.mp4", start=1, end=2)] == ["b.mp4"]


def test_moved_model_needs_argument(embeddings):
    expected = temporal_jax.search(embeddings, "copy.mp4", start=1)
    Path("export").rename("moved")
    with pytest.raises(ArgumentError, match=r"does not exist.*Set model to"):
        temporal_jax.search(embeddings, "copy.mp4", start=1)
    assert temporal_jax.search(embeddings, "copy.mp4", start=1, model="moved") == expected


def test_changed_weights_raise(embeddings):
    temporal_jax.export(create_model(seed=1), out="export")
    with pytest.raises(ArgumentError, match="now has other weights"):
        temporal_jax.search(embeddings, "copy.mp4", start=1)


def test_start_after_end_of_video_raises(embeddings):
    with pytest.raises(ArgumentError, match=r"ends at 4\.000 s"):
        temporal_jax.search(embeddings, "a.mp4", start=9)
