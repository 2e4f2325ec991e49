"""Supervised fine-tuning on labeled videos."""

import dataclasses
import functools
import itertools
import logging
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import ArgumentError, VideoDecodeError
from data_pipelines.identity.copies import find_copies
from data_pipelines.identity.history import History
from data_pipelines.segments import add_background
from data_pipelines.sources import duplicates
from data_pipelines.videos import Video, filter_labeled
from temporal_jax.config.migration import TaskMetadata
from temporal_jax.config.schema import Config
from temporal_jax.evaluation import classification, splits
from temporal_jax.evaluation.baselines import Baseline
from temporal_jax.evaluation.confidence_intervals import compute_accuracy, to_percent
from temporal_jax.evaluation.linear_probe import LinearProbe
from temporal_jax.evaluation.results import ClassifierResult, FrozenFeatureResult, ScoredVideos
from temporal_jax.inference.feature_extraction import FeatureExtractor, Features, log_skipped_videos
from temporal_jax.methods.base import Weights
from temporal_jax.storage.model_state import ModelState
from temporal_jax.storage.segment_table import SegmentRow
from temporal_jax.tasks.base import DataFingerprint
from temporal_jax.tasks.video import VideoTask, subsample_for_validation
from temporal_jax.timeline import features, prediction

# For an estimate without data. UCF101 has this many.
_DEFAULT_CLASS_COUNT = 101
_log = logging.getLogger(__name__)


class ClassificationTask(VideoTask):
    """Trains a classifier on the labeled training videos, apart from any holdout.

    Args:
        config: It has a `finetune` section.
        metadata: That of a stored model. Without it, the classes come from the data.
        pretrained: The model to start from.
    """

    def __init__(
        self,
        config: Config,
        metadata: TaskMetadata | None = None,
        pretrained: ModelState | None = None,
    ) -> None:
        super().__init__(config, pretrained=pretrained)
        self._stored_metadata = metadata

    @functools.cached_property
    def metadata(self) -> TaskMetadata:
        if self._stored_metadata:
            return self._stored_metadata
        bounds = [video.segment for video in self.split.train if video.segment]
        return TaskMetadata(
            tuple(sorted({str(video.label) for video in self.training_videos})),
            self._pretrained.compute_weights_digest() if self._pretrained else "",
            statistics.median(end - start for start, end in bounds) if bounds else 0.0,
        )

    @functools.cached_property
    def training_videos(self) -> Sequence[Video]:
        return self._add_background(self.split).train

    def compute_fingerprint(self) -> DataFingerprint:
        fingerprint = super().compute_fingerprint()
        # The test at the end of the run must not fail these checks.
        splits.check_coverage(self.split, self.config.data.max_unreadable)
        splits.exclude_learned_videos(self.split, self._inherited_history)
        splits.check_classes(filter_labeled(self.dataset.val), self.metadata.classes, "val")
        if self._background and not self.metadata.segment_seconds:
            raise ArgumentError(
                "background",
                f"background={self._background!r} labels the time between segments, but the data"
                " has only whole videos. Use a table with start and end columns.",
            )
        if unlabeled_count := len(self.dataset.train) - len(filter_labeled(self.dataset.train)):
            _log.warning("Skipping %d training videos that have no label.", unlabeled_count)
        return fingerprint

    def validate(self, weights: Weights) -> Mapping[str, float]:
        if not (videos := self._validation_videos):
            return {}
        probabilities = classification.compute_probabilities(
            self._validation_extractor,
            videos,
            weights.variables("encoder"),
            weights.params["classifier"],
        )
        ranked, targets = classification.rank_predictions(
            probabilities, videos, self.metadata.classes
        )
        return {"validation_top1": to_percent(ranked[:, 0] == targets)}

    def create_minimal_task(self) -> "ClassificationTask | None":
        if self._stored_metadata:
            return None
        return ClassificationTask(self.config, TaskMetadata(classes=("0", "1")))

    def fit_initial_params(self) -> dict[str, Any]:
        if not (self._pretrained and self.config.methods["finetune"].probe_init):
            return {}
        probe = self._create_video_probe(ModelState(self.config, 0, self._pretrained.variables))
        class_count = len(self.metadata.classes)
        kernel, bias = probe.fit_dense_layer(probe.select_regularization(), class_count)
        return {"classifier": {"kernel": kernel, "bias": bias}}

    def create_history(self, includes_leaks: bool = False) -> History:
        keys = {video.key for video in self.training_videos}
        listed = self._identifying_videos if includes_leaks else ()
        leaked = [video for video in listed if video.key not in keys]
        history = History(fine_tuning=self.training_videos, leaked=leaked)
        return self._inherited_history.merge(history)

    def create_unknown_history(self) -> History:
        return dataclasses.replace(self._inherited_history, lacks_fine_tuning=True)

    def evaluate(
        self, model: ModelState, baselines: Sequence[Baseline] = ()
    ) -> FrozenFeatureResult:
        """Adds the classifier's scores, if it has all of the data's classes."""
        split = self._select_valid_split(model, baselines)
        result = self._score_frozen_features(model, split, baselines)
        if not {video.label for video in split.test} <= set(model.classes):
            return result
        classifier = self._score_classifier(model, split, result.videos)
        return dataclasses.replace(result, classifier=classifier)

    def evaluate_classifier(self, model: ModelState) -> ClassifierResult:
        split = self._select_valid_split(model)
        splits.check_classes(split.test, model.classes, split.name)
        videos = splits.count_scored_videos(split, model.history)
        return self._score_classifier(model, split, videos)

    def compute_probabilities(
        self, model: ModelState, videos: Sequence[Video], title: str | None
    ) -> Features:
        config, section = self.config, self.config.methods["finetune"]
        extractor = FeatureExtractor(
            config.encoder, ClipReader(config.clip), section.test_clips, section.test_crops
        )
        return classification.compute_probabilities(
            extractor, videos, model.variables, model.classifier, title
        )

    def predict_segments(
        self, model: ModelState, videos: Sequence[Video], smoothing: float
    ) -> tuple[list[SegmentRow], list[VideoDecodeError]]:
        if not 0 <= smoothing < math.inf:
            raise ArgumentError("smoothing", f"smoothing={smoothing}. Expected 0 or more.")
        rows, errors = [], []
        timelines = prediction.predict_timelines(model, videos, smoothing, "Predicting")
        for video, timeline in zip(videos, timelines, strict=True):
            if isinstance(timeline, VideoDecodeError):
                errors.append(timeline)
                continue
            rows += [
                SegmentRow(video.path, start, end, model.classes[index], probability)
                for start, end, index, probability in timeline
                if model.classes[index] != self._background
            ]
        return rows, errors

    @property
    def _background(self) -> str:
        return self.config.methods["finetune"].background

    def _add_background(self, split: splits.Split) -> splits.Split:
        """Labels the gaps after the holdout is selected, so that they cannot change it."""
        if not self._background:
            return split
        val = self.dataset.val if split.name == "test" else ()
        dataset = dataclasses.replace(self.dataset, train=split.train, val=val, test=split.test)
        dataset = add_background(dataset, self._background)
        return split._replace(train=list(dataset.train), test=list(dataset.test))

    def _create_video_probe(self, model: ModelState) -> LinearProbe:
        """Returns the probe of `evaluate`, on the training videos."""
        videos = self.training_videos
        (values,), is_readable, errors = features.read_video_features(model, videos, "Encoding")
        self._check_readable(errors, itertools.compress(videos, ~is_readable))
        readable = list(itertools.compress(videos, is_readable))
        labels = np.searchsorted(self.metadata.classes, [str(video.label) for video in readable])
        return LinearProbe.from_videos(values, labels, readable)

    def _check_readable(self, errors: Sequence[VideoDecodeError], failed: Iterable[Video]) -> None:
        log_skipped_videos({error.path: error for error in errors}.values())
        if len(errors) == len(self.training_videos):
            raise errors[0]
        splits.check_coverage(self.split, self.config.data.max_unreadable, {v.key for v in failed})

    def _get_method_fields(self) -> dict[str, Any]:
        has_classes = self._stored_metadata or self.config.data.path
        class_count = len(self.metadata.classes) if has_classes else _DEFAULT_CLASS_COUNT
        return super()._get_method_fields() | {
            "encoder": self.config.encoder,
            "class_count": class_count,
        }

    @property
    def _inherited_history(self) -> History:
        if self._pretrained:
            return self._pretrained.history
        # A stored model has only a digest of the weights that it started from.
        stored = self._stored_metadata
        return History(lacks_pretraining=bool(stored and stored.initial_weights_digest))

    @functools.cached_property
    def _identifying_videos(self) -> Sequence[Video]:
        """The videos that a format 2 run would train on, with the label in each name."""
        dataset = duplicates.restore_inexact_leaks(self.dataset)
        by_key = {video.key: video for video in dataset.train}
        unidentified = dataset.map_splits(
            lambda videos: [video._replace(digest="", fingerprint=None) for video in videos]
        )
        return [
            by_key[video.key]._replace(name=f"{video.label}/{video.name}")
            for video in splits.select_evaluation_split(unidentified).train
        ]

    @functools.cached_property
    def _validation_videos(self) -> Sequence[Video]:
        videos = filter_labeled(self.dataset.val) if self.split.name == "test" else self.split.test
        history = self._inherited_history
        learned = find_copies(videos, [*history.fine_tuning, *history.leaked])
        videos = [video for index, video in enumerate(videos) if index not in learned]
        return videos and subsample_for_validation(videos)

    def _score_classifier(
        self, model: ModelState, split: splits.Split, videos: ScoredVideos
    ) -> ClassifierResult:
        if self._background in model.classes:
            split = self._add_background(split)
            split = splits.exclude_learned_videos(split, model.history)
        probabilities = self.compute_probabilities(model, split.test, "Testing")
        failed = {v.key for v in itertools.compress(split.test, ~probabilities.is_readable)}
        splits.check_coverage(split, self.config.data.max_unreadable, failed)
        ranked, targets = classification.rank_predictions(probabilities, split.test, model.classes)
        is_correct, section = ranked == targets[:, None], self.config.methods["finetune"]
        return ClassifierResult(
            compute_accuracy(is_correct[:, 0]),
            compute_accuracy(is_correct.any(1)),
            model.classes,
            classification.compute_confusion(ranked[:, 0], targets, len(model.classes)),
            videos._replace(
                test_count=len(targets),
                unreadable_count=len(probabilities.errors),
                missing_count=len(split.missing_test),
            ),
            section.test_clips,
            section.test_crops,
            model.step,
            not self.uses_train_step,
            prediction.score_held_out_segments(model, split.test, self._background),
        )
