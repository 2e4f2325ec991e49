"""Trains and scores recipes on labeled data sets, and prints the scores and their differences.

    python -m benchmarks.quality DATA... --workdir=DIRECTORY [--recipes NAME...] [--seeds 0 1 2]

Repeating the command resumes it. `--workdir` has each run and each result, and the feature cache
has the frozen models' features. To choose a setting, pass `--metrics validation`.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.quality.recipes import RECIPES
from benchmarks.quality.scoring import DatasetBenchmark
from benchmarks.quality.tables import METRICS, create_tables
from temporal_jax.reports.render.tables import format_tables


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, metavar="DATA")
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--metrics", nargs="+", choices=METRICS, default=list(METRICS))
    parser.add_argument("--stored", action="store_true", help="only print the stored results")
    options = parser.parse_args(argv)
    benchmarks = {d.name: DatasetBenchmark(d, options.workdir / d.name) for d in options.data}
    if len(benchmarks) < len(options.data):
        parser.error("the data sets need distinct names")
    for name in [] if options.stored else options.recipes:
        for benchmark in benchmarks.values():
            benchmark.run_recipe(name, options.seeds)
    results = {
        name: {data: b.read_scores(name, options.seeds) for data, b in benchmarks.items()}
        for name in options.recipes
    }
    print(format_tables(create_tables(results, options.metrics)))


if __name__ == "__main__":
    main()
