"""Scores segment classification and timelines on recordings, beside the untrained encoder.

    python -m benchmarks.timeline --data=RECORDINGS --events=TABLE.csv --workdir=DIR [--seeds 0 1 2]

It pretrains on `--data` and evaluates on its tables. It then fits a frozen classifier to
`--events`, which must list every event, and scores its timelines. Finished runs are reused.
"""

import argparse
import collections
import dataclasses
from pathlib import Path

import temporal_jax
from data_pipelines.videos import list_recordings
from temporal_jax.inference.feature_extraction import FeatureExtractor
from temporal_jax.model import Model
from temporal_jax.reports.render.tables import Table
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.sweeps.results import format_mean

_SEGMENT_SCORES = ("linear_top1", "knn_top1", "recall_at_1")
_TIMELINE_SCORES = ("frame_accuracy", "edit_score", "f1_at_10", "f1_at_25", "f1_at_50")


def create_untrained_model(model: Model) -> Model:
    """Returns the run's initialization, with the running statistics of its training recordings."""
    recordings = list_recordings(model.config.open_dataset().train)
    extractor = FeatureExtractor.from_config(model.config)
    variables = extractor.fit_statistics(model.create_initial_variables(), recordings)
    return dataclasses.replace(model, variables=variables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--events", required=True)
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--config", default="cep_demo")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    scores = collections.defaultdict(list)
    for seed in options.seeds:
        workdir = options.workdir / f"run{seed}"
        model = temporal_jax.pretrain(
            options.config, data=options.data, workdir=workdir, overrides={"seed": seed}
        )
        result = model.evaluate()
        for name, encoder, segment_scores in (
            ("trained", model, result),
            ("untrained", create_untrained_model(model), result["untrained"]),
        ):
            directory = RunDirectory(f"{workdir}_{name}")
            temporal_jax.finetune(
                encoder, data=options.events, workdir=directory.path, frozen=True, background="none"
            )
            timeline = (directory.read_test_result() or {})["timeline"]
            for key in (*_SEGMENT_SCORES, *_TIMELINE_SCORES):
                scores[name, key].append((segment_scores | timeline)[key])
    keys, names = (*_SEGMENT_SCORES, *_TIMELINE_SCORES), ("trained", "untrained")
    rows = [[key, *(format_mean(scores[name, key]) for name in names)] for key in keys]
    print(Table(f"Scores (%) on {result['split']} segments.", [["Score", *names], *rows]))


if __name__ == "__main__":
    main()
