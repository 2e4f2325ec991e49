"""Write one self-contained HTML page about runs and sweeps."""

import argparse

from temporal_jax.cli import options
from temporal_jax.cli.baseline_options import add_baseline_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="the --workdir of a run or sweep")
    parser.add_argument("--out", metavar="FILE.html", help="default: report.html in the first RUN")
    parser.add_argument("--data", metavar="PATH", help="the videos, if they have moved")
    parser.add_argument(
        "--evaluate", action="store_true", help="add each run's scores; --baseline implies it"
    )
    add_baseline_arguments(parser)
    options.add_overwrite_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api.outputs import report

    names = "out", "data", "overwrite", "evaluate", "baselines"
    keywords = {name: getattr(arguments, name) for name in names}
    print(report(*arguments.runs, **keywords))
