"""Count and measure a data set's videos, list the unreadable ones, and draw a contact sheet."""

import argparse
import json

from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="PATH", help=options.DATA_HELP)
    options.add_split_arguments(parser)
    parser.add_argument(
        "--config",
        default="cep",
        metavar=options.CONFIG_METAVAR,
        help="determines the duration of a training example (default: cep)",
    )
    parser.add_argument(
        "--sheet",
        default="contact_sheet.png",
        metavar="FILE.png",
        help="default: contact_sheet.png; --sheet= draws none",
    )
    options.add_json_argument(parser)
    options.add_overwrite_argument(parser)
    options.enable_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api.datasets import inspect
    from temporal_jax.reports import text

    result = inspect(
        **options.get_config_keywords(arguments),
        config=arguments.config,
        sheet=arguments.sheet,
        overwrite=arguments.overwrite,
    )
    print(json.dumps(result) if arguments.json else text.format_inspection(result))
    if "sheet" in result and not arguments.json:
        print(f"\nFor a contact sheet, open {result['sheet']}")
