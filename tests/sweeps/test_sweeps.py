import shutil
from pathlib import Path

import pytest

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.cli.main import main
from temporal_jax.sweeps import worker
from tests.helpers import small_configs
from tests.reports.pages import Page
from tests.sweeps.sample_rows import read_results

CONFIG = """
from temporal_jax_configs import mixed_shapes

def get_config():
    config = mixed_shapes.get_config()
    config.encoder.units = 8
    config.mixed.invariant_units = 4
    config.scenes.label_every = (5, 20)
    config.train.update(steps=10, batch_size=8, validate_every=0, collapse_ratio=0)
    return config

def get_sweep():
    return [{"seed": (0, 1), "mixed.invariant_units": (0, 4, 8)}]
"""
# Two protocols, two label spacings and two classifiers.
ROWS_PER_TRIAL = 8
ONE_TRIAL = {"seed": [0], "mixed.invariant_units": [4]}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    file = tmp_path_factory.mktemp("config") / "tiny.py"
    file.write_text(CONFIG)
    return str(file)


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory, config):
    directory = tmp_path_factory.mktemp("sweep")
    temporal_jax.sweep(config, workdir=directory)
    return directory


@pytest.fixture
def sweep_copy(finished_sweep, tmp_path):
    return shutil.copytree(finished_sweep, tmp_path / "copy")


@pytest.fixture(scope="module")
def page(finished_sweep, tmp_path_factory):
    out = tmp_path_factory.mktemp("report") / "report.html"
    return Page(temporal_jax.report(finished_sweep, out=out))


def test_each_measurement_has_one_row(finished_sweep):
    rows = read_results(finished_sweep)
    columns = ("seed", "invariant_share", "label_every", "split", "classifier")
    keys = {tuple(row[column] for column in columns) for row in rows}
    assert len(keys) == len(rows) == 6 * ROWS_PER_TRIAL
    assert {row["invariant_share"] for row in rows} == {"0", "0.5", "1"}
    assert {row["objective"] for row in rows} == {"standardised"}


def test_rows_match_evaluate(finished_sweep):
    rows = read_results(finished_sweep)[-ROWS_PER_TRIAL:]
    model = temporal_jax.load(finished_sweep / "runs" / rows[0]["run"])
    expected = model.evaluate()["measurements"]
    for key in ("accuracy", "raw_accuracy"):
        assert [float(r[key]) for r in rows] == pytest.approx([r[key] for r in expected], 1e-5)


def test_interrupted_sweep_runs_only_remaining_trials(
    finished_sweep, config, tmp_path, monkeypatch
):
    calls, original = [], worker.run_trial

    def interrupt_second_call(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(worker, "run_trial", interrupt_second_call)
    grid = {"seed": [0], "mixed.invariant_units": [0, 4]}
    with pytest.raises(KeyboardInterrupt):
        temporal_jax.sweep(config, workdir=tmp_path, grid=grid)
    assert len(read_results(tmp_path)) == ROWS_PER_TRIAL
    temporal_jax.sweep(config, workdir=tmp_path, grid=grid)
    assert len(calls) == 3
    assert read_results(tmp_path) == read_results(finished_sweep)[: 2 * ROWS_PER_TRIAL]


@pytest.mark.slow
def test_wider_grid_reuses_runs(sweep_copy, config, capsys):
    before = {file: file.stat().st_mtime_ns for file in sweep_copy.glob("runs/*/metrics.jsonl")}
    flags = [f"--config={config}", f"--workdir={sweep_copy}", "--seeds=0,1,2", "--jobs=2"]
    assert main(["sweep", *flags]) == 0
    assert "3 seed(s)" in capsys.readouterr().out
    assert len(read_results(sweep_copy)) == 9 * ROWS_PER_TRIAL
    assert len(before) == 6 and before == {file: file.stat().st_mtime_ns for file in before}


@pytest.mark.parametrize("grid", [{"seed": [0]}, {"mixed.invariant_units": [4]}])
def test_narrower_grid_keeps_rows(sweep_copy, finished_sweep, config, grid):
    temporal_jax.sweep(config, workdir=sweep_copy, grid=grid)
    actual, expected = (sorted(map(str, read_results(d))) for d in (sweep_copy, finished_sweep))
    assert actual == expected


def test_extending_one_trial_keeps_other_rows(sweep_copy, config):
    overrides = {"train.steps": 20}
    rows = temporal_jax.sweep(config, workdir=sweep_copy, grid=ONE_TRIAL, overrides=overrides)
    assert [row["step"] for row in rows] == [20] * ROWS_PER_TRIAL
    steps = sorted(row["step"] for row in read_results(sweep_copy))
    assert steps == ["10"] * 5 * ROWS_PER_TRIAL + ["20"] * ROWS_PER_TRIAL


def test_changed_config_raises(sweep_copy, config):
    with pytest.raises(UserError, match=r"mixed.rho \(0.03, now 0.2\)"):
        temporal_jax.sweep(config, workdir=sweep_copy, overrides={"mixed.rho": 0.2})


def test_diverged_trial_gets_error_row(config, tmp_path):
    grid = ONE_TRIAL | {"mixed.alpha": [1e39, 1]}
    failed, *others = temporal_jax.sweep(config, workdir=tmp_path, grid=grid)
    assert "diverged" in failed["error"] and len(others) == ROWS_PER_TRIAL
    assert [failed["run"], failed["error"]] in Page(temporal_jax.report(tmp_path)).rows


def test_command_prints_table_of_report(sweep_copy, config, page, capsys):
    assert main(["sweep", f"--config={config}", f"--workdir={sweep_copy}"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if "±" in line][1:]
    rows = [" ".join(row).split() for row in page.rows]
    # Raw pixels, and three kinds of model.
    assert len(lines) == 4 and all(line in rows for line in lines)


def test_report_has_figures_of_paper(page):
    assert "Table 1" in page.text and "Figure 6" in page.text
    # Two bar plots; sequences, reconstructions, two groups of filters, and activity.
    assert len(page.figures) == 7 and all(figure.std() > 0 for figure in page.figures)


def test_report_has_claims_for_each_protocol(page):
    assert [row[1] for row in page.rows if row[0] == "standardised"] == ["paper", "held_out"]


def test_report_is_self_contained(page):
    assert page.source.count("<img") == page.source.count('src="data:image/png')
    assert not any(word in page.source for word in ("http:", "https:", "href"))


def test_report_omits_incomplete_seeds(sweep_copy):
    (sweep_copy / "runs" / read_results(sweep_copy)[-1]["run"] / "scores.json").unlink()
    page = Page(temporal_jax.report(sweep_copy))
    assert "5 of 6" in page.text and not any("±" in cell for row in page.rows for cell in row)


@pytest.mark.slow
def test_video_sweep_keeps_names_as_text(videos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, name = shutil.copytree(videos, Path("=1+$a^$")), "<img src=x onerror=alert(1)>"
    for split in ("train", "test"):
        (data / split / "spin").rename(data / split / name)
    grid = {"seed": [0], "data.path": [str(data)]}
    overrides = small_configs.OVERRIDES | {"encoder.name": "one_layer"}
    rows = temporal_jax.sweep("cep_small", workdir="s", overrides=overrides, grid=grid)
    linear = [row for row in rows if row["measure"] == "linear_top1"]
    assert [row["split"] == "test" for row in linear] == [False, True]
    assert {row["data.path"] for row in read_results(tmp_path / "s")} == {"'=1+$a^$"}
    page = Page(temporal_jax.report("s"))
    assert name in page.text and name not in page.source
