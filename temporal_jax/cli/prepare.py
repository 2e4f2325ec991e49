"""Write a store, from which training reads many times faster than from video files."""

import argparse
import logging
import re
import shlex

from data_pipelines.errors import UserError
from temporal_jax.cli import options

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="PATH", help="a directory of videos, a list file or a TFDS data set"
    )
    parser.add_argument("--out", required=True, metavar="STORE", help="a new directory")
    options.add_split_arguments(parser)
    parser.add_argument(
        "--config",
        default="cep",
        metavar=options.CONFIG_METAVAR,
        help="the config with the highest resolution that the store must serve (default: cep)",
    )
    parser.add_argument(
        "--job", default="0/1", metavar="I/N", help="write the shards of job I, from 0, of N"
    )
    options.enable_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", arguments.job)):
        raise UserError(f"Malformed --job={arguments.job!r}. Write I/N, such as --job=0/4.")

    from temporal_jax.api.datasets import prepare

    result = prepare(
        **options.get_config_keywords(arguments),
        config=arguments.config,
        out=arguments.out,
        job=int(match[1]),
        jobs=int(match[2]),
    )
    if result["shards_left"]:
        print(f"This job is done. The other jobs have {result['shards_left']} shards left.")
        return
    for name, reason in result["unreadable"].items():
        _log.warning("Skipping %r: %s.", name, reason)
    if not result["videos"]:
        raise UserError("No video is readable. Replace them, and set --out to a new directory.")
    print(
        f"Stored {result['videos']} videos in {result['bytes'] / 1e6:,.1f} MB;"
        f" {len(result['unreadable'])} were unreadable."
        f" Train with --data={shlex.quote(arguments.out)}"
    )
