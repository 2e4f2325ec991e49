"""Encodes a split with a model, its initial weights and any baselines, and scores them all."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.videos import Video, VideoDataset, filter_labeled, remove_covered_segments
from temporal_jax.encoders import Variables
from temporal_jax.evaluation import splits
from temporal_jax.evaluation.baselines import Baseline, get_pooling
from temporal_jax.evaluation.clip_retrieval import score_clip_retrieval
from temporal_jax.evaluation.feature_scores import score_features
from temporal_jax.evaluation.results import (
    BaselineResult,
    ClipRetrievalResult,
    Encoding,
    EncodingCost,
    FrozenFeatureResult,
    Initialization,
)
from temporal_jax.evaluation.timed_features import read_timed_features
from temporal_jax.inference.feature_extraction import FeatureExtractor, log_skipped_videos
from temporal_jax.storage.model_state import ModelState


class _Rows(NamedTuple):
    """One encoder's features of `videos`, and any seconds and CPU seconds of each."""

    videos: Sequence[Video]
    features: Float[np.ndarray, "n d"]
    costs: Float[np.ndarray, "n 2"] | None = None

    def select_videos(self, keys: set[object]) -> "_Rows":
        is_selected = np.array([video.key in keys for video in self.videos], bool)
        if is_selected.all():
            return self
        costs = None if self.costs is None else self.costs[is_selected]
        videos = list(itertools.compress(self.videos, is_selected))
        return _Rows(videos, self.features[is_selected], costs)


class FrozenFeatureEvaluator:
    """Scores a model beside its initial weights and baselines. It encodes each list of videos once.

    Args:
        model: A published one has no initial weights.
        dataset: It has the videos of every split to score.
        train: The sample for the running statistics of any randomly initialized layers.
        baselines: They must have been checked against `dataset`.
    """

    def __init__(
        self,
        model: ModelState,
        dataset: VideoDataset,
        train: Sequence[Video],
        baselines: Sequence[Baseline] = (),
    ) -> None:
        self._model, self._dataset, self._baselines = model, dataset, baselines
        self._extractor = FeatureExtractor.from_config(model.config)
        self._initialization: Initialization | None = None
        self._variable_sets = {"the model": model.variables}
        if not model.is_published:
            initial = model.load_initial_variables()
            self._initialization = "pretrained" if initial else "random"
            initial = initial or model.create_initial_variables()
            if not _has_fitted_statistics(initial):
                initial = self._extractor.fit_statistics(initial, train)
            self._variable_sets["the initial weights"] = initial
        self._encoded: dict[tuple[object, ...], tuple[list[_Rows], list[VideoDecodeError]]] = {}

    def score_split(
        self, split: splits.Split, max_unreadable: float, few_labels: bool = True
    ) -> FrozenFeatureResult:
        labeled = filter_labeled(self._dataset.train)
        test_superset = labeled if split.name == splits.HOLDOUT else split.test
        train_rows = self._get_rows(split.train, labeled, "train")
        test_rows = self._get_rows(split.test, test_superset, split.name)
        train, test = train_rows[0].videos, test_rows[0].videos
        failed = {v.key for v in (*split.train, *split.test)} - {v.key for v in (*train, *test)}
        splits.check_coverage(split, max_unreadable, failed)
        train_labels, test_labels = (np.array([v.label for v in side]) for side in (train, test))
        scores, comparisons = score_features(
            [rows.features for rows in train_rows],
            train_labels,
            [rows.features for rows in test_rows],
            test_labels,
            few_labels,
            train,
        )
        baselines = [
            BaselineResult(
                name,
                comparisons[index - 1],
                _describe_encoding(model, train_rows[index], test_rows[index]),
                splits.count_scored_videos(split, model.history).seen_in_pretraining,
            )
            for index, (name, model) in enumerate(self._baselines, len(self._variable_sets))
        ]
        videos = splits.count_scored_videos(split, self._model.history)._replace(
            test_count=len(test),
            unreadable_count=len(failed),
            missing_count=len(split.missing_train) + len(split.missing_test),
        )
        return FrozenFeatureResult(
            scores,
            _describe_encoding(self._model, train_rows[0], test_rows[0]),
            self._initialization,
            comparisons[0] if self._initialization else None,
            baselines,
            videos,
            len(set(train_labels)),
            len(train),
            self._model.step,
        )

    def score_clip_retrieval(self) -> ClipRetrievalResult:
        assert self._initialization, "Only the demo and sweeps retrieve clips, after training."
        videos = remove_covered_segments(self._dataset.train)
        result = score_clip_retrieval(self._extractor, list(self._variable_sets.values()), videos)
        return dataclasses.replace(result, initialization=self._initialization)

    def _get_rows(
        self, videos: Sequence[Video], superset: Sequence[Video], split_name: str
    ) -> list[_Rows]:
        """Encodes `superset`, and returns each encoder's rows of the `videos` that all can read."""
        keys = tuple(video.key for video in superset)
        if keys not in self._encoded:
            self._encoded[keys] = self._encode_videos(superset, f"Encoding {split_name}")
            log_skipped_videos(self._encoded[keys][1])
        encoders, errors = self._encoded[keys]
        shared: set[object] = {video.key for video in videos}
        shared = shared.intersection(*({v.key for v in rows.videos} for rows in encoders))
        labels = {video.label for video in videos if video.key in shared}
        if len(labels) < min(2, len({video.label for video in videos})):
            raise UserError(f"Too few {split_name} videos are readable. {errors[0]}")
        return [rows.select_videos(shared) for rows in encoders]

    def _encode_videos(
        self, videos: Sequence[Video], title: str
    ) -> tuple[list[_Rows], list[VideoDecodeError]]:
        """Returns the rows of the model, any initial weights and each baseline, and all errors."""
        if self._initialization == "random" and not self._baselines:
            # Nothing here is worth caching, and both sets of variables can share the decoding.
            values, is_readable, errors = self._extractor.extract_videos(
                videos, *self._variable_sets.values(), title=title
            )
            return [_Rows(list(itertools.compress(videos, is_readable)), x) for x in values], errors
        own_models = [
            (name, dataclasses.replace(self._model, variables=variables))
            for name, variables in self._variable_sets.items()
        ]
        encoders, errors, store_resolution = [], [], str(self._dataset.resolution or "")
        for name, model in (*own_models, *self._baselines):
            # Each encoder skips the videos that an earlier one could not read.
            features, costs = read_timed_features(
                model, videos, f"{title} with {name}", store_resolution
            )
            videos = list(itertools.compress(videos, features.is_readable))
            encoders.append(_Rows(videos, features.values[0], costs))
            errors += features.errors
        return encoders, errors


def _has_fitted_statistics(variables: Variables) -> bool:
    """Running means and variances start at 0 and 1."""
    return not all(np.isin(x, (0, 1)).all() for x in jax.tree.leaves(variables["batch_stats"]))


def _describe_encoding(model: ModelState, train: _Rows, test: _Rows) -> Encoding:
    cost = None
    if train.costs is not None and test.costs is not None:
        cost = EncodingCost(*np.concatenate([train.costs, test.costs]).mean(0, float).tolist())
    return Encoding(model.config.clip, get_pooling(model.config), train.features.shape[1], cost)
