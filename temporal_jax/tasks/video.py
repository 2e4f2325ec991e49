"""Self-supervised pretraining on videos."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence

import numpy as np

from data_pipelines import file_io, loader
from data_pipelines.clip_reader import ClipReader
from data_pipelines.duration_sampling import DurationSampler, uses_duration
from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.identity.history import History
from data_pipelines.loader import Examples, ShardSpec
from data_pipelines.sampling import WHOLE_FRAME, StoreResolution
from data_pipelines.sources import duplicates
from data_pipelines.videos import (
    Video,
    VideoDataset,
    filter_labeled,
    has_segments,
    hash_listing,
    list_recordings,
    remove_covered_segments,
    sample_evenly,
)
from data_pipelines.views import Adjacent
from temporal_jax.config.schema import OBJECTS_PATH, Config
from temporal_jax.evaluation import splits
from temporal_jax.evaluation.baselines import Baseline, name_errors
from temporal_jax.evaluation.confidence_intervals import to_percent
from temporal_jax.evaluation.frozen_features import FrozenFeatureEvaluator
from temporal_jax.evaluation.knn import score_neighbors
from temporal_jax.evaluation.results import (
    ClipRetrievalResult,
    FrozenFeatureResult,
    VideoMeasurement,
)
from temporal_jax.inference.feature_extraction import FeatureExtractor
from temporal_jax.methods.base import Weights
from temporal_jax.storage.model_state import ModelState
from temporal_jax.tasks import video_checks
from temporal_jax.tasks.base import DataFingerprint, Task
from temporal_jax.tasks.errors import PrepareRequest
from temporal_jax.tasks.hashing import digest_values

_MAX_DATASET_TO_CACHE_RATIO = 10
_MAX_VALIDATION_VIDEOS = 2000
_VALIDATION_CLIP_COUNT = 3
_TIMED_VIDEO_COUNT = 24
_STATISTICS_WINDOW_COUNT = 256
_log = logging.getLogger(__name__)


class VideoTask(Task):
    """Trains on the training split without labels, and scores frozen features with any labels."""

    def __init__(
        self,
        config: Config,
        dataset: VideoDataset | None = None,
        pretrained: ModelState | None = None,
    ) -> None:
        """`dataset` is the config's, if that is open. `pretrained` has the config's shapes."""
        super().__init__(config)
        self._open_dataset, self._pretrained = dataset, pretrained
        self.initial_variables = pretrained.variables if pretrained else None

    @functools.cached_property
    def dataset(self) -> VideoDataset:
        return self._open_dataset or self.config.open_dataset()

    @property
    def video_path(self) -> str:
        return "" if self.config.data.path == OBJECTS_PATH else self.config.data.path

    @functools.cached_property
    def split(self) -> splits.Split:
        return splits.select_evaluation_split(self.dataset)

    @property
    def training_videos(self) -> Sequence[Video]:
        return remove_covered_segments(self.dataset.train)

    @functools.cached_property
    def duration_sampler(self) -> DurationSampler | None:
        """That of the training videos, if they are sampled by duration. Classes never are."""
        videos = self.training_videos
        if self.metadata.classes or not uses_duration(videos, self.config.data.sampling):
            return None
        return self._create_duration_sampler(videos)

    def compute_fingerprint(self) -> DataFingerprint:
        video_checks.check_dataset(self.config, self.dataset, self.training_resolution)
        self._check_negatives()
        self._warn_of_short_segments()
        videos, count = self._identifying_videos, len(list_recordings(self.training_videos))
        return _create_fingerprint(hash_listing(videos), count, videos)

    def describe_data(self) -> str:
        videos = self.training_videos
        description = f"{len(videos)} videos"
        if has_segments(videos):
            description = f"{len(videos)} segments of {len(list_recordings(videos))} recording(s)"
        elif self.duration_sampler:
            description = f"{len(videos)} recording(s)"
        sampler = self.duration_sampler
        return f"{description} ({sampler.seconds:,.0f} s)" if sampler else description

    def create_iterator[T](
        self, batch_size: int, position: int, shard: ShardSpec, transform: Callable[[Examples], T]
    ) -> Generator[T, None, None]:
        # Each worker process gets a copy of the list.
        videos = [video._replace(fingerprint=None) for video in self.training_videos]
        return loader.stream_batches(
            videos,
            self._reader,
            batch_size,
            self.config.seed,
            position=position,
            worker_count=self.config.data.workers,
            shard=shard,
            classes=self.metadata.classes,
            transform=transform,
            duration_sampler=self.duration_sampler,
        )

    def validate(self, weights: Weights) -> Mapping[str, float]:
        """Returns the k-NN accuracy on `val`, or else on a holdout of `train`, given labels."""
        gallery, queries = self._knn_videos
        if not queries or len({video.label for video in gallery}) < 2:
            return {}
        arrays = []
        for videos in map(subsample_for_validation, (gallery, queries)):
            features = self._validation_extractor.extract_videos(
                videos, weights.variables("encoder")
            )
            labels = np.array([video.label for video in videos])
            arrays += [features.values[0], labels[features.is_readable]]
        if not all(map(len, arrays)):
            return {}
        return {"knn_top1": to_percent(score_neighbors(*arrays)["knn_top1"])}

    def create_history(self, includes_leaks: bool = False) -> History:
        leaks = self._identifying_videos if includes_leaks else ()
        history = History(pretraining=[*self.training_videos, *leaks])
        return self._pretrained.history.merge(history) if self._pretrained else history

    def get_prepare_request(self) -> PrepareRequest | None:
        if self.dataset.resolution or not self.video_path:
            return None
        data, frame_count = self.config.data, self.training_resolution.min_frames
        return PrepareRequest(
            data.path, data.splits, data.split, data.frame_rate, self.config.clip, frame_count
        )

    def get_loading_remedy(self) -> str | None:
        if self._reader.is_filling_cache:  # The wait ends once every video has been read.
            return None
        if self.dataset.resolution:
            return "Raise data.workers to decode in more processes."
        return "A store, which `prepare` writes, loads many times faster."

    def measure_loading_rate(self) -> float | None:
        if not self.config.data.path:
            return None
        dataset = self.config.open_dataset(remove_leaks=False)
        video_checks.check_dataset(self.config, dataset, self.training_resolution)
        reader, rng = ClipReader(self.training_clip, self.method.views), np.random.default_rng(0)
        videos, seconds = remove_covered_segments(dataset.train), []
        if len(videos) == 1:
            videos = self._create_duration_sampler(videos).list_windows(videos, _TIMED_VIDEO_COUNT)
        for video in sample_evenly(videos, _TIMED_VIDEO_COUNT):
            with contextlib.suppress(VideoDecodeError):
                start = time.thread_time()
                reader.read_random_clips(video, rng)
                seconds.append(time.thread_time() - start)
        if not seconds:
            raise UserError(
                f"No sampled video of {self.config.data.path!r} is readable. Use `inspect`."
            )
        return 1 / float(np.mean(seconds[1:] or seconds))  # The first read includes imports.

    def create_unknown_history(self) -> History:
        return History(lacks_pretraining=True)

    def recover_history(self, data_digest: str) -> History:
        with contextlib.suppress(UserError):
            exists = file_io.resolve_path(self.config.data.path).exists()
            if exists and hash_listing(self._identifying_videos) == data_digest:
                return self.create_history(includes_leaks=True)
        return self.create_unknown_history()

    def evaluate(
        self, model: ModelState, baselines: Sequence[Baseline] = ()
    ) -> FrozenFeatureResult:
        split = self._select_valid_split(model, baselines)
        return self._score_frozen_features(model, split, baselines)

    def evaluate_or_retrieve(self, model: ModelState) -> FrozenFeatureResult | ClipRetrievalResult:
        """`evaluate` or, if the videos have no labels, clip retrieval."""
        return self._score_splits(model, self._list_splits([self.dataset]), few_labels=True)[0]

    def sample_sequences(self, count: int, frame_count: int) -> tuple[str, np.ndarray]:
        held_out = self.dataset.val or self.dataset.test
        clip = dataclasses.replace(self.config.clip, frames=frame_count, random_crop=False)
        videos, reader = held_out or self.dataset.train, ClipReader(clip, [Adjacent(1)])
        with contextlib.closing(loader.stream_batches(videos, reader, count, 0)) as batches:
            return "held-out videos" if held_out else "training videos", next(batches).clips[:, 0]

    def compute_sweep_fingerprint(self) -> DataFingerprint:
        video_checks.check_dataset(self.config, self.dataset, self.training_resolution)
        self._check_negatives()
        self._list_trial_splits()
        by_split = duplicates.restore_inexact_leaks(self.dataset).splits.values()
        videos = [video for split in by_split for video in split]
        digest = digest_values(list(map(hash_listing, by_split)))
        return _create_fingerprint(digest, len(videos), videos)

    def measure_trial(self, model: ModelState) -> list[VideoMeasurement]:
        results = self._score_splits(model, self._list_trial_splits(), few_labels=False)
        return [measurement for result in results for measurement in result.list_measurements()]

    @functools.cached_property
    def _identifying_videos(self) -> Sequence[Video]:
        """The training videos with their inexact leaks, which do not depend on any threshold."""
        return remove_covered_segments(duplicates.restore_inexact_leaks(self.dataset).train)

    def _check_negatives(self) -> None:
        videos = self.dataset.train if self.metadata.classes else self.training_videos
        video_checks.check_negatives(self.config, videos, self.duration_sampler)

    def _create_duration_sampler(self, videos: Sequence[Video]) -> DurationSampler:
        span = max(sampler.span for sampler in self.method.views)
        return DurationSampler.from_videos(videos, self.config.clip, span)

    def _warn_of_short_segments(self) -> None:
        resolution = self.training_resolution
        lengths = [v.segment[1] - v.segment[0] for v in self.training_videos if v.segment]
        if self.duration_sampler and 2 * sum(map(resolution.is_too_short, lengths)) > len(lengths):
            _log.warning(
                "Most segments are shorter than a training example (%.3g s), and are sampled"
                " faster. Pretraining needs no labels: to use every frame, set data to the"
                " recordings, without splits.",
                resolution.min_frames / resolution.fps,
            )

    @functools.cached_property
    def _reader(self) -> ClipReader:
        data, resolution = self.config.data, self.training_resolution
        cache_bytes = int(data.cache_gb * 1e9)
        frame_count = len(self.training_videos) * resolution.min_frames
        if self.duration_sampler:
            frame_count = max(frame_count, round(self.duration_sampler.seconds * resolution.fps))
        cropped = dataclasses.replace(self.training_clip, region=WHOLE_FRAME)
        if frame_count * 3 * cropped.short_side**2 > _MAX_DATASET_TO_CACHE_RATIO * cache_bytes:
            cache_bytes = 0
        return ClipReader(self.training_clip, self.method.views, cache_bytes // (data.workers + 1))

    @property
    def _validation_extractor(self) -> FeatureExtractor:
        clip = self.config.clip
        reader = self._reader if clip == self.training_clip else ClipReader(clip)
        return FeatureExtractor(self.config.encoder, reader, _VALIDATION_CLIP_COUNT)

    @functools.cached_property
    def _knn_videos(self) -> tuple[list[Video], list[Video]]:
        train, val = filter_labeled(self.dataset.train), filter_labeled(self.dataset.val)
        has_val = val or "val" in self.dataset.missing
        return (train, val) if has_val else duplicates.split_holdout(train)

    def _select_valid_split(
        self, model: ModelState, baselines: Sequence[Baseline] = ()
    ) -> splits.Split:
        """Raises, before anything compiles, unless the data gives every model a valid score."""
        self._check_scorable(model)
        splits.check_coverage(self.split, self.config.data.max_unreadable)
        split = splits.exclude_learned_videos(self.split, model.history)
        for name, baseline in baselines:
            with name_errors(name):
                self._check_scorable(baseline)
                split = splits.exclude_learned_videos(split, baseline.history)
        return split

    def _check_scorable(self, model: ModelState) -> None:
        video_checks.check_fine_tuning_data(model, self.config.data)
        config = dataclasses.replace(self.config, clip=model.config.clip)
        video_checks.check_dataset(config, self.dataset, StoreResolution.from_clip(config.clip, 1))

    def _score_frozen_features(
        self, model: ModelState, split: splits.Split, baselines: Sequence[Baseline]
    ) -> FrozenFeatureResult:
        evaluator = FrozenFeatureEvaluator(model, self.dataset, split.train, baselines)
        return evaluator.score_split(split, self.config.data.max_unreadable)

    def _list_trial_splits(self) -> list[splits.Split]:
        """Returns the validation split and the test split, where they have labels."""
        dataset = self.dataset
        missing = {split: names for split, names in dataset.missing.items() if split != "test"}
        has_test = filter_labeled(dataset.test) or "test" in dataset.missing
        without_test = dataclasses.replace(dataset, test=(), missing=missing)
        return self._list_splits([without_test, dataset] if has_test else [without_test])

    def _list_splits(self, datasets: Sequence[VideoDataset]) -> list[splits.Split]:
        labeled_splits = []
        for dataset in datasets:
            with contextlib.suppress(splits.MissingLabelsError):
                labeled_splits.append(splits.select_evaluation_split(dataset))
                splits.check_coverage(labeled_splits[-1], self.config.data.max_unreadable)
        return labeled_splits

    def _score_splits(
        self, model: ModelState, labeled_splits: Sequence[splits.Split], few_labels: bool
    ) -> Sequence[FrozenFeatureResult | ClipRetrievalResult]:
        # The demo's result must equal that of `evaluate`. A trial's splits share one sample.
        sample = labeled_splits[0].train if labeled_splits and few_labels else self.dataset.train
        if not labeled_splits and uses_duration(sample, "auto"):
            sample = self._create_duration_sampler(sample).list_windows(
                sample, _STATISTICS_WINDOW_COUNT
            )
        evaluator = FrozenFeatureEvaluator(model, self.dataset, sample)
        limit = self.config.data.max_unreadable
        results = [evaluator.score_split(split, limit, few_labels) for split in labeled_splits]
        return results or [evaluator.score_clip_retrieval()]


def subsample_for_validation(videos: Sequence[Video]) -> Sequence[Video]:
    return videos[:: -(-len(videos) // _MAX_VALIDATION_VIDEOS)]


def _create_fingerprint(digest: str, video_count: int, videos: Sequence[Video]) -> DataFingerprint:
    digests = [video.digest if video.fingerprint else "" for video in videos]
    return DataFingerprint(digest, video_count, [video.path for video in videos], digests)
