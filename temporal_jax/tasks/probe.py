"""A linear classifier on a frozen encoder."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from data_pipelines.errors import ArgumentError, VideoDecodeError
from data_pipelines.videos import Video
from temporal_jax.encoders import Variables
from temporal_jax.evaluation.linear_probe import LinearProbe
from temporal_jax.inference.cached_encoding import collect_rows
from temporal_jax.inference.feature_extraction import Features
from temporal_jax.storage.model_state import ModelState
from temporal_jax.tasks.classification import ClassificationTask
from temporal_jax.timeline import features, prediction

# Overlapping windows are redundant, so a subset fits as well, and in seconds.
_MAX_WINDOWS_PER_CLASS = 4000
_MAX_SELECTION_WINDOWS = 3000


class ProbeTask(ClassificationTask):
    """Fits logistic regression to the embeddings of videos, or to the windows within segments."""

    uses_train_step = False

    def fit_networks(self) -> dict[str, Variables]:
        if not self._pretrained:
            raise ArgumentError("run", "A frozen classifier needs a pretrained model. Set run.")
        model = ModelState(self.config, 0, self._pretrained.variables, {}, self.metadata)
        if self.metadata.segment_seconds:
            probe, selection = self._collect_windows(model)
        else:
            probe = selection = self._create_video_probe(model)
        kernel, bias = probe.fit_dense_layer(selection.select_regularization(), len(model.classes))
        return {
            "encoder": model.variables,
            "classifier": {"params": {"kernel": kernel, "bias": bias}},
        }

    def compute_probabilities(
        self, model: ModelState, videos: Sequence[Video], title: str | None
    ) -> Features:
        if not model.task_metadata.segment_seconds:
            embeddings = features.read_video_features(model, videos, title)
            return embeddings._replace(values=prediction.apply_classifier(model, embeddings.values))
        means = [
            rows if isinstance(rows, VideoDecodeError) else rows.values.mean(0)
            for rows in prediction.compute_window_probabilities(model, videos, title)
        ]
        return collect_rows(means, len(model.classes))

    def _collect_windows(self, model: ModelState) -> tuple[LinearProbe, LinearProbe]:
        """Returns the probe to fit, and a subset of its rows on which to select regularization."""
        videos = sorted(self.training_videos, key=lambda video: (video.path, video.segment or ()))
        grid, by_class = prediction.get_model_grid(model), collections.defaultdict(list)
        results = features.read_window_rows(model, grid, videos, np.asarray, "Encoding")
        is_failed = [isinstance(rows, VideoDecodeError) for rows in results]
        errors = [rows for rows in results if isinstance(rows, VideoDecodeError)]
        self._check_readable(errors, itertools.compress(videos, is_failed))
        for video, rows in zip(videos, results, strict=True):
            if not isinstance(rows, VideoDecodeError):
                by_class[model.classes.index(str(video.label))].append(rows.values)
        # Each class's rows stay in time order, so unshuffled folds are blocks of time.
        arrays = {index: np.concatenate(parts) for index, parts in by_class.items()}

        def create_probe(max_row_count: int) -> LinearProbe:
            subsets = {i: rows[:: -(-len(rows) // max_row_count)] for i, rows in arrays.items()}
            labels = np.repeat(list(subsets), list(map(len, subsets.values())))
            return LinearProbe(np.concatenate(list(subsets.values())), labels)

        selection_count = max(10, _MAX_SELECTION_WINDOWS // len(arrays))
        return create_probe(_MAX_WINDOWS_PER_CLASS), create_probe(selection_count)
