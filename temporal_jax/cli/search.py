"""Find the moments most like a given one."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("embeddings", metavar="EMBEDDINGS.npz", help="a file that `embed` wrote")
    parser.add_argument("--query", required=True, metavar="VIDEO", help="in the file or not")
    parser.add_argument(
        "--start", type=float, metavar="SECONDS", help="of the query (default: the whole video)"
    )
    parser.add_argument(
        "--end", type=float, metavar="SECONDS", help="default: one window after --start"
    )
    parser.add_argument("--top-k", type=int, default=10, metavar="N", help="results (default: 10)")
    parser.add_argument(
        "--model",
        metavar="MODEL",
        help="the model that made the file, if it has moved or is not downloaded",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON list")


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api.exploration import search
    from temporal_jax.reports.times import format_time_range

    keywords = {name: getattr(arguments, name) for name in ("start", "end", "top_k", "model")}
    results = search(arguments.embeddings, arguments.query, **keywords)
    if arguments.json:
        print(json.dumps(results))
        return
    rows = [("similarity", "time", "path")]
    for result in results:
        start, end, path = result["start"], result["end"], result["path"]
        times = "all" if end is None else format_time_range(start, end)
        name = path if path.isprintable() else ascii(path)
        rows.append((f"{result['similarity']:.3f}", times, name))
    width = max(len(times) for _, times, _ in rows)
    for similarity, times, path in rows:
        print(f"{similarity:>10}  {times:<{width}}  {path}")
