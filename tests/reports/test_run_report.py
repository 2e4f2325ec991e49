import json
import shutil

import numpy as np
import pytest

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.methods.registry import METHODS
from tests.helpers import user_code
from tests.helpers.commands import ROOT
from tests.reports.pages import Page

ARRAYS = list(np.random.default_rng(0).integers(0, 256, (4, 12, 20, 20, 3), np.uint8))
FORMATS = ROOT / "tests/formats"


@pytest.fixture(scope="module")
def array_run(tmp_path_factory):
    """A run on Python objects, with a custom method and backbone, that logs a vector."""
    directory = tmp_path_factory.mktemp("arrays")
    with user_code.write_config_file(directory / "research.py") as file:
        temporal_jax.pretrain(file, data=ARRAYS, workdir=directory / "run")
        yield directory / "run"


@pytest.fixture
def render_page(tmp_path):
    def write_report(*workdirs, **options):
        return Page(temporal_jax.report(*workdirs, out=tmp_path / "new/report.html", **options))

    return write_report


@pytest.mark.slow
def test_python_objects_as_data_give_all_figures(array_run, render_page):
    page = render_page(array_run, data=ARRAYS)
    # Curves, examples and the encoder's input. Each video has the three others as neighbors.
    assert (len(page.figures), len(page.thumbnails)) == (3, 4 * 4)


def test_missing_python_objects_give_note(array_run, render_page):
    page = render_page(array_run)
    assert "Python objects, which" in page.text and len(page.figures) == 1 and not page.thumbnails


def test_unregistered_method_omits_only_examples(array_run, render_page, monkeypatch):
    monkeypatch.delitem(METHODS, "arrow")
    page = render_page(array_run, data=ARRAYS)
    assert ["arrow.weight", "1.0"] in page.rows and "'arrow'" in page.text
    assert len(page.figures) == 1 and page.thumbnails


def test_moved_data_gives_note(render_page):
    assert "'/sample/videos' does not exist" in render_page(FORMATS / "3/run").text


def test_fine_tuned_run_has_class_scores(render_page):
    scores = json.loads((FORMATS / "3/finetuned/test.json").read_text())["per_class"]
    page = render_page(FORMATS / "3/finetuned")
    assert {r[0]: float(r[2]) for r in page.rows if r[0] in scores} == pytest.approx(
        scores, abs=0.05
    )
    assert len(page.figures) == 2  # The confusion matrix and the curves.


def test_scores_of_earlier_step_are_omitted(render_page, tmp_path):
    run = shutil.copytree(FORMATS / "3/finetuned", tmp_path / "run")
    result = json.loads((run / "test.json").read_text())
    (run / "test.json").write_text(json.dumps(result | {"step": 1}))
    assert not {row[0] for row in render_page(run).rows} & set(result["classes"])


def test_user_text_is_escaped(render_page, tmp_path):
    name = "<b>$a^$&amp;"
    run = shutil.copytree(FORMATS / "3/finetuned", tmp_path / name)
    result = (run / "test.json").read_text()
    (run / "test.json").write_text(result.replace("bounce", name))
    page = render_page(run)
    assert "b" not in page.tags and str(run) in page.text and name in [r[0] for r in page.rows]


@pytest.mark.slow
def test_autoencoder_sweep_on_videos_has_both_kinds_of_figure(render_page, videos):
    page = render_page(FORMATS / "3/sweep", data=videos)
    # Curves, sequences, reconstructions, two groups of filters, and activity.
    assert len(page.figures) == 6 and page.thumbnails


def test_report_needs_workdir():
    with pytest.raises(UserError, match="workdirs is empty"):
        temporal_jax.report()
