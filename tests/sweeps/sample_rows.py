"""Sweep rows with chosen scores, and a reader of `results.csv`."""

import csv
import itertools

from temporal_jax.evaluation.results import SceneMeasurement
from temporal_jax.sweeps.rows import SweepRow


def create_scene_rows(accuracies, split="paper", alpha=1, validation_accuracy=None):
    """Returns two seeds, a point apart, for each `(invariant fraction, label_every)` key."""
    return [
        SweepRow(
            "trial",
            seed,
            {"mixed.invariant_units": int(4 * fraction), "mixed.alpha": alpha},
            {"objective": "paper", "invariant_share": fraction},
            SceneMeasurement(split, label_every, "linear", value + seed, validation_accuracy),
        )
        for ((fraction, label_every), value), seed in itertools.product(accuracies.items(), (0, 1))
    ]


def read_results(directory):
    with (directory / "results.csv").open() as file:
        return list(csv.DictReader(file))
