"""Prints one table of frozen models' scores and costs on labeled data sets.

    python -m benchmarks.frozen_models DATA... --workdir=DIRECTORY [--frames=8] [--size=112]
        [--models RUN...]

Repeating the command resumes it: `--workdir` has each finished result, and the feature cache has
the videos that an interrupted evaluation encoded.
"""

import argparse
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import temporal_jax
from data_pipelines.file_io import write_text_atomically
from temporal_jax.reports.render.tables import Table
from temporal_jax.tasks.hashing import digest_values

# From the cheapest to the most expensive.
_HUB_MODELS = (
    "hf://timm/resnet18.a1_in1k",
    "hf://timm/resnet50.a1_in1k",
    "hf://facebook/dinov2-small",
    "hf://facebook/dinov2-base",
    "hf://facebook/vjepa2-vitl-fpc64-256",
)
_LABELS_PER_CLASS = 5
_HEADER = (
    *("Model", "data", "clip", "features", "linear top-1"),
    *(f"{_LABELS_PER_CLASS} labels", "recall at 1", "s/video", "CPU s/video"),
)


def evaluate_model(source: str, options: argparse.Namespace) -> Iterator[Mapping[str, Any]]:
    """Yields the result of `evaluate` on each data set. A run keeps its own clip shape."""
    model = temporal_jax.load(source, {"encoder.pooling": options.pooling})
    if model.is_published:
        clip = {"clip.frames": options.frames, "clip.size": options.size}
        model = temporal_jax.load(model, {key: value for key, value in clip.items() if value})
    model_key = [model.compute_weights_digest(), repr(model.config.clip), options.pooling]
    for data in options.data:
        file = options.workdir / f"{digest_values([model_key, os.path.abspath(data)])}.json"
        if not file.exists():
            # Costs are measured for a published model, and for any model that has a baseline.
            result = model.evaluate(data, baselines=[] if model.is_published else [model])
            write_text_atomically(file, json.dumps({"model": source, "data": data} | result))
        yield json.loads(file.read_text())


def format_row(result: Mapping[str, Any]) -> list[str]:
    few_labels = {row["labels_per_class"]: f"{row['top1']:.1f}" for row in result["few_labels"]}
    low, high = result["intervals"]["linear_top1"]
    return [
        result["model"],
        Path(result["data"]).name,
        "{frames} x {size}, {sampling}".format(**result["clip"]),
        str(result["features"]),
        f"{result['linear_top1']:.1f} [{low:.1f}, {high:.1f}]",
        few_labels.get(_LABELS_PER_CLASS, ""),
        f"{result['recall_at_1']:.1f}",
        f"{result['seconds_per_video']:.3f}",
        f"{result['cpu_seconds_per_video']:.3f}",
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", metavar="DATA")
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--models", nargs="+", default=[], help="to score besides --hub-models")
    parser.add_argument("--hub-models", nargs="*", default=_HUB_MODELS, help="default: all five")
    parser.add_argument("--frames", type=int, help="of a published model (default: its own)")
    parser.add_argument("--size", type=int, help="of a published model (default: its own)")
    parser.add_argument("--pooling", choices=["grid", "mean"], default="grid")
    options = parser.parse_args(argv)
    options.workdir.mkdir(parents=True, exist_ok=True)
    rows = []
    for source in (*options.hub_models, *options.models):
        for result in evaluate_model(source, options):
            rows.append(format_row(result))
            print(*rows[-1], sep="  ", file=sys.stderr)
    data_names = [Path(data).name for data in options.data]
    rows.sort(key=lambda row: data_names.index(row[1]))
    caption = f"Scores (%) with {options.pooling} pooling. In brackets, 95% confidence intervals."
    print(Table(caption, [_HEADER, *rows]))


if __name__ == "__main__":
    main()
