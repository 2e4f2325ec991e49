"""Write a page that plays, compares and labels the moments of recordings."""

import argparse

from temporal_jax.cli import cluster, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", required=True, metavar="DIRECTORY", help="gets index.html and small videos"
    )
    parser.add_argument("--labels", metavar="SEGMENTS.csv", help="a segment table to show")
    cluster.add_clustering_arguments(parser)
    parser.add_argument(
        "--frame-rate", type=float, metavar="FPS", help="of image sequences (default: the model's)"
    )
    options.add_overwrite_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api.exploration import explore

    names = "out", "labels", "clusters", "smoothing", "frame_rate", "overwrite"
    print(explore(arguments.embeddings, **{name: getattr(arguments, name) for name in names}))
