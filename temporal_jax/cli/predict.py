"""Print a fine-tuned network's most probable classes for each video, or its timeline."""

import argparse
import json
import math
from typing import TYPE_CHECKING

from data_pipelines.errors import UserError
from temporal_jax.cli import options

if TYPE_CHECKING:
    from data_pipelines.videos import Video
    from temporal_jax.model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a `finetune` run, or its export")
    parser.add_argument("videos", nargs="+", metavar="VIDEO_OR_DIRECTORY")
    parser.add_argument("--top", type=int, default=1, metavar="K", help="classes for each video")
    parser.add_argument("--json", action="store_true", help="print JSON lines, not CSV")
    parser.add_argument(
        "--segments", action="store_true", help="predict a timeline, as a segment table"
    )
    parser.add_argument("--out", metavar="FILE.csv", help="for the timeline (default: print it)")
    parser.add_argument(
        "--smoothing",
        type=float,
        default=1.0,
        help="multiplies the penalty for a change of class in the timeline (default: 1)",
    )
    options.add_overwrite_argument(parser)


def run_command(arguments: argparse.Namespace) -> None:
    if arguments.top < 1:
        raise UserError(f"--top={arguments.top}. Expected 1 or more classes.")
    if not arguments.segments and (arguments.out or arguments.smoothing != 1):
        raise UserError("--out and --smoothing apply to a timeline. Pass --segments too.")
    if arguments.segments and arguments.top != 1:
        raise UserError("A timeline has one class for each segment. Remove --top.")

    from temporal_jax.model import load

    model = load(arguments.run)
    videos = model.resolve_videos(arguments.videos)
    (_write_timeline if arguments.segments else _print_classes)(model, videos, arguments)


def _write_timeline(model: "Model", videos: list["Video"], arguments: argparse.Namespace) -> None:
    from temporal_jax.storage.segment_table import format_segment_table

    rows, errors = model.compute_timelines(
        videos, arguments.out, arguments.smoothing, "skip", arguments.overwrite
    )
    if arguments.json:
        print("".join(json.dumps(row._asdict()) + "\n" for row in rows), end="")
    elif arguments.out:
        print(f"Wrote {len(rows)} segments to {arguments.out}.")
    else:
        print(format_segment_table(rows, "."), end="")
    options.check_all_readable(len(errors), len(videos))


def _print_classes(model: "Model", videos: list["Video"], arguments: argparse.Namespace) -> None:
    from temporal_jax.storage.csv_writer import format_csv

    has_segments = any(video.segment for video in videos)
    predictions = zip(videos, model.predict(videos, on_error="skip"), strict=True)
    readable = [(video, row) for video, row in predictions if not math.isnan(row[0])]
    rows = [
        {
            "path": video.path,
            **dict(
                zip(("start", "end") * has_segments, video.segment or (None, None), strict=False)
            ),
            "class": model.classes[index],
            "probability": float(row[index]),
        }
        for video, row in readable
        for index in (-row).argsort(kind="stable")[: arguments.top]
    ]
    if arguments.json:
        print("".join(json.dumps(row) + "\n" for row in rows), end="")
    elif rows:
        # `format_csv` would round times to six digits.
        times = [{k: f"{row[k]:.3f}" for k in ("start", "end") if row.get(k)} for row in rows]
        cells = ((row | row_times).values() for row, row_times in zip(rows, times, strict=True))
        print(format_csv([rows[0], *cells]), end="")
    options.check_all_readable(len(videos) - len(readable), len(videos))
