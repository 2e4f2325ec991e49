"""Group similar moments, and write them as a segment table."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="FILE.csv", help="the segment table")
    add_clustering_arguments(parser)
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a table that has other content"
    )


def add_clustering_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("embeddings", metavar="EMBEDDINGS.npz", help="a file that `embed` wrote")
    parser.add_argument(
        "--clusters", type=int, metavar="N", help="default: by the number of rows, at most 20"
    )
    parser.add_argument(
        "--smoothing",
        type=float,
        metavar="SECONDS",
        help="average windows over this time; 0 disables it (default: a window, or two hops)",
    )


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api.exploration import cluster

    names = "out", "clusters", "smoothing", "overwrite"
    rows = cluster(arguments.embeddings, **{name: getattr(arguments, name) for name in names})
    cluster_count = len({row.label for row in rows})
    print(f"Wrote {len(rows)} segments in {cluster_count} clusters to {arguments.out}.")
