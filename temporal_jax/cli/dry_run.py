"""Print what a config would cost on some number of accelerators, without training."""

import argparse
import json

from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", required=True, metavar=options.CONFIG_METAVAR, help="what to train"
    )
    parser.add_argument("--devices", type=int, default=1, metavar="N", help="over all hosts")
    parser.add_argument(
        "--tflops", type=float, default=50.0, help="the sustained rate of a device (default: 50)"
    )
    parser.add_argument("--data", metavar="PATH", help="videos on which to time the loader")
    options.add_split_arguments(parser)
    options.add_json_argument(parser)
    options.enable_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax import tasks
    from temporal_jax.api.arguments import ConfigArguments
    from temporal_jax.reports import text
    from temporal_jax.training.cost_estimate import estimate_cost

    config = ConfigArguments(**options.get_config_keywords(arguments)).load_config(arguments.config)
    cost = estimate_cost(tasks.create_task(config), arguments.devices, arguments.tflops)
    print(json.dumps(cost.to_dict()) if arguments.json else text.format_cost_estimate(cost))
