"""Write one embedding for each video or segment, or for each sliding window."""

import argparse

from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.MODEL_HELP)
    parser.add_argument("videos", nargs="+", metavar="VIDEO_OR_DIRECTORY")
    parser.add_argument(
        "--out", required=True, metavar="FILE.npz", help="gets `paths` and `embeddings`"
    )
    parser.add_argument(
        "--window",
        type=float,
        metavar="SECONDS",
        help="a row for each window, with `start` and `end`",
    )
    parser.add_argument(
        "--hop", type=float, metavar="SECONDS", help="between windows' starts (default: --window)"
    )
    options.add_overwrite_argument(parser)
    options.enable_model_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.model import load

    summary = load(arguments.run, arguments.overrides).write_embeddings(
        arguments.videos,
        out=arguments.out,
        window=arguments.window,
        hop=arguments.hop,
        on_error="skip",
        overwrite=arguments.overwrite,
    )
    print(
        f"Wrote {summary.row_count} embeddings of {summary.feature_count} features to"
        f" {arguments.out}."
    )
    options.check_all_readable(len(summary.errors), summary.video_count)
