import subprocess
import sys

import pytest

from temporal_jax.evaluation.results import (
    Accuracy,
    ClassifierResult,
    ClipRetrievalResult,
    SceneMeasurement,
    SceneResult,
    ScoredVideos,
)
from temporal_jax.reports import text


def format_classifier(videos):
    top1, top5 = Accuracy(50, (15, 85)), Accuracy(100, (51, 100))
    confusion = [[1, 0, 2], [0, 0, 0], [0, 0, 1]]
    return text.format_result(ClassifierResult(top1, top5, "abc", confusion, videos, 10, 1, 6))


def split_lines(output):
    return [line.split() for line in output.splitlines()]


def test_classifier_table_has_tested_classes():
    lines = split_lines(format_classifier(ScoredVideos("test", 4, 0, 0, 0, 0)))
    assert lines[-2:] == [["a", "3", "33.3", "c"], ["c", "1", "100.0"]]


def test_excluded_and_seen_videos_are_counted():
    words = format_classifier(ScoredVideos("test", 4, 71, 72, 73, 74)).replace(".", " ").split()
    assert {"71", "72", "73", "74"} <= set(words)


def test_unknown_history_is_stated():
    assert "no record" in format_classifier(ScoredVideos("test", 4, 0, 0, None, 0))


def test_clip_retrieval_table_has_gain():
    lines = split_lines(text.format_result(ClipRetrievalResult(75, 25, 8)))
    assert lines[-1][-3:] == ["75.0", "25.0", "+50.0"]


def test_clip_retrieval_names_pretrained_weights():
    output = text.format_result(ClipRetrievalResult(75, 25, 8, "pretrained"))
    assert "pretrained weights" in output and "untrained" not in output


def test_scene_tables_have_scores():
    measurement = SceneMeasurement("paper", 5, "linear", 90, None, 60, 30)
    units = {"live_variable": 0.5, "what_variable": 20, "where_variable": 70}
    lines = split_lines(text.format_result(SceneResult([measurement], units, 6)))
    assert ["paper", "1", "in", "5", "linear", "90.0", "60.0", "30.0"] in lines
    assert lines[-1] == ["variable", "50.0", "20.0", "70.0"]


@pytest.mark.slow
def test_text_imports_no_plotting_or_training_code():
    code = "import sys, temporal_jax.reports.text; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "temporal_jax.training"} & set(modules)
