"""Times `evaluate`'s scoring at the size of Kinetics-400, on generated features.

    python -m benchmarks.evaluation [--videos=240000] [--features=512]

Decoding and encoding are excluded. They hold one video per device at a time.
"""

import argparse
import resource
import time

import numpy as np

from temporal_jax.evaluation.feature_scores import score_features

_CLASS_COUNT, _FACTOR_COUNT, _CHUNK_SIZE = 400, 64, 10_000


def generate_features(count: int, width: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns nonnegative, correlated features of two models. The first has the higher SNR."""
    shared_rng, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centers = shared_rng.standard_normal((_CLASS_COUNT, _FACTOR_COUNT), np.float32)
    mixing = shared_rng.standard_normal((_FACTOR_COUNT, width), np.float32)
    labels = np.arange(count) * _CLASS_COUNT // count
    features = np.empty((2, count, width), np.float32)
    for model, signal_scale in zip(features, (0.5, 0.2), strict=True):
        for start in range(0, count, _CHUNK_SIZE):
            means = centers[labels[start : start + _CHUNK_SIZE]]
            x = (signal_scale * means + rng.standard_normal(means.shape, np.float32)) @ mixing
            model[start : start + len(x)] = np.maximum(
                x + 4 * rng.standard_normal(x.shape, np.float32), 0
            )
    return features, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=240_000)
    parser.add_argument("--features", type=int, default=512)
    options = parser.parse_args()
    train = generate_features(options.videos, options.features, 1)
    test = generate_features(options.videos // 12, options.features, 2)
    start, cpu_start = time.perf_counter(), time.process_time()
    scores = score_features(*train, *test, few_labels=True)[0].by_name
    feature_gb = (train[0].nbytes + test[0].nbytes) / 1e9
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(f"{seconds:.0f} s, and {cpu_seconds:.0f} s of CPU.")
    print(f"{peak_gb:.2f} GB peak memory, of which features are {feature_gb:.2f}.")
    print(f"Linear top-1 {scores['linear_top1'].value:.1f}, k-NN {scores['knn_top1'].value:.1f}.")


if __name__ == "__main__":
    main()
