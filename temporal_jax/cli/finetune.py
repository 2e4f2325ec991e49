"""Train a classifier on labeled videos, from a pretrained run or from scratch, and test it."""

import argparse
import json

from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help=f"{options.MODEL_HELP} (default: from scratch)"
    )
    parser.add_argument("--data", required=True, metavar="PATH", help="labeled videos")
    parser.add_argument("--workdir", required=True, metavar="RUN2", help="the output directory")
    parser.add_argument(
        "--config",
        metavar=options.CONFIG_METAVAR,
        help="default: finetune_auto for a RUN of an auto preset, finetune_ucf101 for another of"
        " your own on over 64 pixels, and otherwise finetune_small",
    )
    parser.add_argument(
        "--frozen", action="store_true", help="fit only a linear classifier, on cached features"
    )
    parser.add_argument(
        "--background", metavar="NAME", help="a class for the time between labeled segments"
    )
    options.add_split_arguments(parser)
    options.add_json_argument(parser)
    options.enable_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api.arguments import ConfigArguments
    from temporal_jax.api.workflows import run_finetuning
    from temporal_jax.reports import text

    config_arguments = ConfigArguments(**options.get_config_keywords(arguments))
    config_arguments = config_arguments.add_finetuning(arguments.frozen, arguments.background)
    _, result = run_finetuning(arguments.run, arguments.config, config_arguments, arguments.workdir)
    if arguments.json:
        print(json.dumps(result.to_dict()))
        return
    run = options.quote_run(arguments.workdir)
    suffix = " --segments --out=timeline.csv" if result.timeline else ""
    print(text.format_result(result))
    print("\nThe confusion matrix is in the run's confusion.csv, and in its report. Next:")
    print(f"  temporal-jax report {run}\n  temporal-jax predict {run} VIDEOS{suffix}")
