"""The selection of the autoencoder's unit count."""

import pytest

import temporal_jax
from temporal_jax.evaluation.results import SceneMeasurement
from temporal_jax.reports import text
from temporal_jax.reports.autoencoder.tables import tabulate_unit_counts
from temporal_jax.storage.metrics_writer import read_metrics
from temporal_jax.sweeps.directory import SweepDirectory
from temporal_jax.sweeps.rows import SweepRow
from temporal_jax.sweeps.unit_count import select_unit_count
from tests.reports.pages import Page


def create_rows(seed_losses, beta=1):
    """Returns two classifiers' rows for each unit count and each of its seeds."""
    return [
        SweepRow(
            f"{beta}-{unit_count}-{seed}",
            seed,
            {"encoder.units": unit_count, "mixed.beta": beta},
            {},
            SceneMeasurement("held_out", 2, classifier, 50, validation_reconstruction=loss),
        )
        for unit_count, losses in seed_losses.items()
        for seed, loss in enumerate(losses)
        for classifier in ("linear", "nearest")
    ]


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        pytest.param({10: 8, 20: 4, 30: 3.9, 40: 3.85}, 20, id="plateau"),
        pytest.param({10: 8, 20: 7.9, 30: 4, 40: 4}, 30, id="temporary plateau"),
        pytest.param({10: 4.2, 20: 4.08, 30: 3.96, 40: 3.9}, 20, id="small steps accumulate"),
        pytest.param({30: 5, 20: 4, 10: 8}, 20, id="rising loss"),
        pytest.param({10: 0, 20: 0}, 10, id="zero loss"),
        pytest.param({10: 8, 20: 4, 30: 2}, None, id="no plateau"),
    ],
)
def test_smallest_size_on_plateau_is_selected(losses, expected):
    assert select_unit_count(losses) == expected


def test_each_series_selects_by_mean_over_seeds():
    rows = create_rows({10: (4, 12), 20: (5, 3), 30: (4, 4)}) + create_rows({10: [2], 20: [1]}, 3)
    plateau, falling = tabulate_unit_counts("shapes", rows)
    assert "mixed.beta=1" in plateau.caption and "encoder.units=20" in plateau.caption
    assert plateau.cells[1] == ["10", "8", "5.7", "2"]
    assert "mixed.beta=3" in falling.caption and "still falls" in falling.caption


@pytest.mark.parametrize("seed_losses", [{10: [1]}, {10: [None], 20: [None]}])
def test_no_selection_without_two_losses(seed_losses):
    assert tabulate_unit_counts("shapes", create_rows(seed_losses)) == []


@pytest.mark.slow
def test_sweep_reports_validation_reconstruction(tmp_path):
    overrides = {"train.steps": 10, "train.batch_size": 8, "train.validate_every": 10}
    grid = {"seed": [0], "encoder.units": [4, 8]}
    workdir = tmp_path / "sweep"
    temporal_jax.sweep("mixed_shapes_units", workdir=workdir, overrides=overrides, grid=grid)
    directory = SweepDirectory(workdir)
    rows = directory.list_rows(directory.read_plan())
    assert {row.parameters["encoder.units"] for row in rows} == {4, 8}
    for row in rows:
        logged = read_metrics(directory.get_run(row.trial_name).metrics_file)[-1]
        expected = pytest.approx(logged["validation_reconstruction"], 1e-5)
        assert row.measurement.validation_reconstruction == expected
    page = Page(temporal_jax.report(workdir, out=tmp_path / "report.html"))
    for output in (text.format_sweep(rows), page.text):
        assert "reconstruction of the validation sequences" in output
