from temporal_jax.reports.autoencoder.claims import tabulate_claims
from tests.sweeps.sample_rows import create_scene_rows

ACCURACIES = {(0, 2): 50, (0.5, 2): 60, (1, 2): 70, (0, 9): 20, (0.5, 9): 30, (1, 9): 31}


def test_verdict_needs_significant_difference():
    verdicts = tabulate_claims(create_scene_rows(ACCURACIES)).cells[1][2:]
    assert verdicts == ["yes (+11.0)", "no (-10.0)", "unclear (+1.0)"]


def test_single_seed_gives_no_verdict():
    rows = [row for row in create_scene_rows(ACCURACIES) if row.seed == 0]
    assert [cell.split()[0] for cell in tabulate_claims(rows).cells[1][2:]] == ["unclear"] * 3
