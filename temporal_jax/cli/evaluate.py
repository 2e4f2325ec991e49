"""Score a model's frozen features on labeled data, beside its initial weights and baselines."""

import argparse
import json

from temporal_jax.cli import options
from temporal_jax.cli.baseline_options import add_baseline_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.MODEL_HELP)
    parser.add_argument("--data", metavar="PATH", help="labeled videos (default: the run's data)")
    options.add_split_arguments(parser)
    parser.add_argument(
        "--max-unreadable",
        type=float,
        metavar="FRACTION",
        help="of the scored videos that may be missing or unreadable (default: the run's limit)",
    )
    add_baseline_arguments(parser)
    options.add_json_argument(parser)
    options.enable_model_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax import tasks
    from temporal_jax.model import load
    from temporal_jax.reports import text

    model = load(arguments.run, arguments.overrides)
    config = model.configure_data(
        arguments.data, arguments.splits, arguments.split, arguments.max_unreadable
    )
    result = model.compute_evaluation(tasks.create_model_task(model, config), arguments.baselines)
    print(json.dumps(result.to_dict()) if arguments.json else text.format_result(result))
