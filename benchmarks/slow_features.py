"""Scores Slow Feature Analysis, and the untrained encoders, as the autoencoder's sweeps are scored.

    python -m benchmarks.slow_features --config=mixed_shapes|mixed_coil20|mixed_fish [--data=COIL20]

SFA (sklearn-sfa) runs on the pixels' principal components, and on the quadratic expansion of the
first 40. Its feature count is selected as the sweeps select hyperparameters.
"""

import argparse
import collections
import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.preprocessing import PolynomialFeatures
from sksfa import SFA

from temporal_jax.config.parsing import override_config, parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.evaluation.scenes import measure_features
from temporal_jax.inference.batch_encoding import encode_frames
from temporal_jax.model import Model
from temporal_jax.sweeps.results import format_mean
from temporal_jax.tasks.scenes import SceneTask

_QUADRATIC_SIZE = 40


def compute_baseline_features(task: SceneTask) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each baseline's name and its features, once per candidate feature count."""
    config: Any = task.config
    scenes, units = task.scenes, config.encoder.units
    is_train = config.scenes.select_training_frames(scenes)
    pixels = scenes.frames.reshape(len(scenes.frames), -1) / np.float32(255)
    components = PCA(units, whiten=True, random_state=0).fit(pixels[is_train]).transform(pixels)
    expanded = PolynomialFeatures(include_bias=False).fit_transform(components[:, :_QUADRATIC_SIZE])
    # The shapes have too few distinct frames for every product to be independent.
    expanded = PCA(0.9999, svd_solver="covariance_eigh").fit(expanded[is_train]).transform(expanded)
    for name, x in (("linear SFA", components), ("quadratic SFA", expanded)):
        model = SFA(units)
        # `fit` with a batch size would keep no more features than a sequence has frames.
        for sequence in np.unique(scenes.run[is_train]):
            model.partial(x[scenes.run == sequence].astype(np.float64))
        features = model.transform(x).astype(np.float32)
        yield from ((name, features[:, :count]) for count in (units // 4, units))
    for name in ("dense", "conv"):
        variant = override_config(config, {"encoder.name": name})
        variables = SceneTask(variant).create_untrained_variables(Model(variant, 0, {}))
        yield f"untrained {name}", encode_frames(variant.encoder, variables, scenes.frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--data", default="")
    options = parser.parse_args()
    protocols: list[dict] = [{}]
    if options.config == "mixed_shapes":
        protocols = [
            {"scenes.train_on": "all", "scenes.splits": "paper"},
            {"scenes.splits": "held_out"},
        ]
    # The measurements over seeds, by baseline and protocol, and then by feature count.
    results: dict = collections.defaultdict(lambda: collections.defaultdict(list))
    for protocol in protocols:
        for seed in range(4):
            overrides = {"seed": seed, "data.path": options.data, "scenes.label_every": "2"}
            config: Any = parse_config(load_config(options.config).values, overrides | protocol)
            task = SceneTask(config)
            for name, x in compute_baseline_features(task):
                for row in measure_features(x, task.scenes, config.scenes):
                    results[name, row.split, row.classifier][x.shape[1]].append(row)
    for (name, split, classifier), by_count in sorted(results.items()):
        count, rows = max(
            by_count.items(),
            key=lambda item: statistics.mean(r.selection_accuracy for r in item[1]),
        )
        accuracy = format_mean([row.accuracy for row in rows])
        print(f"{name:16}{split:9}{classifier:8}{accuracy:>12}  {count} features")


if __name__ == "__main__":
    main()
