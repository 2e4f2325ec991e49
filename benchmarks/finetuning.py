"""Fine-tunes from pretrained runs and from scratch, on one schedule, with a seed for each run.

python -m benchmarks.finetuning RUN0 RUN1 RUN2 --data=VIDEOS --workdir=DIR [--labels=10]
"""

import argparse
import json
import random
from pathlib import Path

import temporal_jax
from data_pipelines import sources
from data_pipelines.videos import filter_labeled, has_segments
from temporal_jax.reports.render.tables import Table
from temporal_jax.storage import csv_writer
from temporal_jax.sweeps.results import format_mean

_METRICS = ("top1", "top5", "mean_per_class")


def write_subset_manifest(data: str, count_per_class: int, seed: int, file: Path) -> Path:
    """Writes a manifest of all test videos and `count_per_class` training videos per class."""
    dataset, rng = sources.open_dataset(Path(data).resolve()), random.Random(seed)
    train, examples = (
        filter_labeled(dataset.train),
        [("test", v) for v in filter_labeled(dataset.test)],
    )
    for label in sorted({str(video.label) for video in train}):
        videos = [video for video in train if video.label == label]
        examples += [("train", video) for video in rng.sample(videos, count_per_class)]
    header = ["path", "label", "split", *(["start", "end"] if has_segments(train) else [])]
    rows = [[video.path, video.label, split, *(video.segment or ())] for split, video in examples]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(csv_writer.format_csv([header, *rows]))
    return file


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--labels", type=int, help="train on this many videos of each class")
    options = parser.parse_args()
    cells = [["Initialization", *_METRICS]]
    for name, runs in {"pretrained": options.runs, "scratch": [None] * len(options.runs)}.items():
        rows = []
        for seed, run in enumerate(runs):
            workdir, data = options.workdir / f"{name}_{seed}", options.data
            if options.labels:
                manifest = options.workdir / f"labels_{seed}.csv"
                data = write_subset_manifest(data, options.labels, seed, manifest)
            temporal_jax.finetune(run, data=data, workdir=workdir, overrides={"seed": seed})
            rows.append(json.loads((workdir / "test.json").read_text()))
        cells.append([name, *(format_mean([row[key] for row in rows]) for key in _METRICS)])
    print(Table(f"Scores (%) on {rows[0]['split']} videos.", cells))


if __name__ == "__main__":
    main()
