"""The benchmark harness. No test depends on a timing, or on PyTorch."""

import subprocess
import sys

import numpy as np
import pytest

import temporal_jax
from benchmarks import frozen_models, harness
from benchmarks.context import check_agreement
from benchmarks.harness import Timing
from benchmarks.quality import __main__ as quality
from benchmarks.quality import recipes, tables
from tests.helpers import small_configs
from tests.helpers.pretrained import write_miniature_model
from tests.tasks.runs import pretrain_encoder


@pytest.mark.slow
def test_compute_rows_import_no_data_stack():
    code = "import sys, benchmarks.__main__, benchmarks.workloads; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "flax" in imported and not {"av", "cv2", "grain", "pydantic"} & set(imported)


@pytest.mark.parametrize("mismatch", [1.01, np.nan])
def test_output_mismatch_exits(mismatch):
    def create_timings(*values):
        return {str(n): Timing([], 0, [{"loss": value}]) for n, value in enumerate(values)}

    check_agreement(create_timings(1.0, 1.0001), {"loss": 1e-3})
    with pytest.raises(SystemExit, match=r"error of the loss exceeds the tolerance of 0\.001"):
        check_agreement(create_timings(1.0, 1.0, mismatch), {"loss": 1e-3})


def test_failed_command_exits_with_its_output():
    with pytest.raises(SystemExit, match="its reason"):
        harness.time_command(sys.executable, "-c", "raise SystemExit('its ' + 'reason')")


@pytest.mark.slow
def test_frozen_models_table_resumes(videos, tmp_path, capsys, monkeypatch):
    published = write_miniature_model(tmp_path / "published", "resnet")
    run = pretrain_encoder(videos, tmp_path / "run")
    arguments = [str(videos), f"--workdir={tmp_path / 'results'}", "--frames=3", "--size=32"]
    arguments += [f"--hub-models={published}", f"--models={run.path}", "--pooling=mean"]
    frozen_models.main(arguments)
    *_, published_row, run_row = (table := capsys.readouterr().out).splitlines()
    assert "3 x 32, sparse" in published_row and "2 x 16, dense" in run_row
    expected = temporal_jax.load(run, {"encoder.pooling": "mean"}).evaluate()
    assert f"{expected['linear_top1']:.1f} [" in run_row

    monkeypatch.setattr(type(run), "evaluate", lambda *_, **__: pytest.fail("Evaluated again."))
    frozen_models.main(arguments)
    assert capsys.readouterr().out == table


def test_effect_is_students_interval_over_pairs():
    first = {"a": {0: {"top1": 5.0}, 1: {"top1": 9.0}}, "b": {0: {"top1": 3.0}, 1: {"top1": 1.0}}}
    second = {"a": {0: {"top1": 4.0}, 1: {"top1": 7.0}}, "b": {0: {"top1": 0.0}}}
    assert tables.format_effect(first, second, "top1") == "+2.0 ± 2.5 (n=3)"
    assert tables.format_effect(first, second, "knn") == ""


@pytest.mark.slow
def test_quality_benchmark_matches_evaluate_and_resumes(videos, tmp_path, capsys, monkeypatch):
    overrides = small_configs.get_size_overrides("auto")
    monkeypatch.setitem(recipes.RECIPES, "auto", recipes.Pretraining("auto", overrides))
    arguments = [str(videos), f"--workdir={tmp_path}", "--recipes=auto", "--seeds=0"]
    quality.main([*arguments, "--metrics=top1"])
    expected = temporal_jax.load(tmp_path / videos.name / "auto-0").evaluate()["linear_top1"]
    table = capsys.readouterr().out
    assert ["auto", f"{expected:.1f}"] in [line.split() for line in table.splitlines()]

    monkeypatch.setattr(temporal_jax, "pretrain", lambda *_, **__: pytest.fail("Trained again."))
    quality.main([*arguments, "--metrics=top1"])
    assert capsys.readouterr().out == table
