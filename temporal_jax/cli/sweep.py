"""Train and score a grid of config values over several seeds, or resume doing so."""

import argparse
import os
from collections.abc import Sequence

from data_pipelines.errors import UserError
from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training_arguments(parser, "DIR")
    parser.add_argument(
        "--grid",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="the values to try for a key, instead of the config's own; may be repeated",
    )
    parser.add_argument("--seeds", metavar="0,1,2", help="default: the config's, or else 0,1,2")
    parser.add_argument(
        "--jobs", type=int, default=0, metavar="N", help="concurrent runs (default: automatic)"
    )


def run_command(arguments: argparse.Namespace) -> None:
    seeds = [] if arguments.seeds is None else [f"seed={arguments.seeds}"]
    grid = _parse_grid(arguments.grid + seeds)

    from temporal_jax.api.arguments import ConfigArguments
    from temporal_jax.api.workflows import run_grid
    from temporal_jax.reports import text

    config_arguments = ConfigArguments(**options.get_config_keywords(arguments))
    rows = run_grid(arguments.config, config_arguments, arguments.workdir, grid, arguments.jobs)
    errors = [row.error for row in rows if row.error]
    if len(errors) == len(rows):
        raise UserError(f"Every run failed. {errors[0]}")
    print(text.format_sweep(rows))
    if errors:
        print(f"\n{len(errors)} runs diverged or collapsed; the `error` column has the causes.")
    results_file = os.path.join(arguments.workdir, "results.csv")
    print(f"\nEvery measurement is in {results_file}. For the figures:")
    print(f"  temporal-jax report {options.quote_run(arguments.workdir)}")


def _parse_grid(specifications: Sequence[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for specification in specifications:
        key, _, text = specification.partition("=")
        key = key.strip().removeprefix("config.")
        values = [value.strip() for value in text.strip("()[] ").split(",") if value.strip()]
        if not (key and values):
            raise UserError(
                f"Malformed grid {specification!r}. Write --grid=KEY=A,B, such as"
                " --grid=clip.size=48,64."
            )
        grid.setdefault(key, []).extend(values)
    return grid
