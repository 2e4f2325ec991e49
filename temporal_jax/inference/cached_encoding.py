"""Reads each video's features from the user's cache, and encodes those that it lacks."""

import dataclasses
import importlib.metadata
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from data_pipelines import loader
from data_pipelines.errors import VideoDecodeError
from data_pipelines.videos import Video
from temporal_jax.config.serialization import serialize_config
from temporal_jax.config.user_code import digest_definition
from temporal_jax.inference.embedding_file import digest_video
from temporal_jax.inference.feature_extraction import FeatureExtractor, Features
from temporal_jax.runtime.distributed import all_gather_objects
from temporal_jax.storage.feature_cache import FeatureCache
from temporal_jax.storage.model_state import ModelState

_TRAINING_CLIP_KEYS = ("random_crop", "min_crop_area", "max_aspect")
_TRAINING_ENCODER_KEYS = (
    *("norm", "remat", "initial_weights", "frozen_parameters", "learning_rate_scale"),
)


def read_through_cache(
    model: ModelState,
    extractor: FeatureExtractor,
    videos: Sequence[Video],
    compute: Callable[[Sequence[Video]], Iterator[np.ndarray | VideoDecodeError]],
    transform: Callable[[np.ndarray], np.ndarray],
    variant: Any = None,
) -> list[Any]:
    """Returns `transform` of each video's array, or its error.

    Args:
        model, extractor: They determine the arrays, together with each video's content.
        videos: Any of them may be a segment.
        compute: Yields the array or the error of each video that the cache lacks.
        transform: Applied to each array as it arrives.
        variant: JSON-serializable values on which the results of `compute` also depend.
    """
    config, clip = model.config, extractor.reader.clip
    cache = FeatureCache(
        [
            importlib.metadata.version("temporal-jax"),
            model.compute_weights_digest(),
            serialize_config(config)["encoder"] | dict.fromkeys(_TRAINING_ENCODER_KEYS, ""),
            sorted(digest_definition(getattr(config.encoder, "factory", None)).values()),
            {k: v for k, v in dataclasses.asdict(clip).items() if k not in _TRAINING_CLIP_KEYS},
            config.data.frame_rate,
            variant,
        ]
    )
    recordings = {video.path: video.get_recording() for video in videos}
    digests = dict(
        zip(recordings, loader.map_in_threads(list(recordings.values()), digest_video), strict=True)
    )
    keys = [digests[video.path] and [digests[video.path], video.segment] for video in videos]
    arrays = (cache.read_array(key) if key else None for key in keys)
    results: list[Any] = [None if array is None else transform(array) for array in arrays]
    # The processes of a job must encode the same videos, although their caches may differ.
    local_misses = [index for index, result in enumerate(results) if result is None]
    misses = sorted(set(itertools.chain(*all_gather_objects(local_misses))))
    if misses:
        for index, result in zip(misses, compute([videos[i] for i in misses]), strict=True):
            is_error = isinstance(result, VideoDecodeError)
            if keys[index] and not is_error:
                cache.write_array(keys[index], result)  # type: ignore[arg-type]
            results[index] = result if is_error else transform(result)  # type: ignore[arg-type]
        cache.evict_oldest()
    return results


def split_rows(features: Features) -> Iterator[np.ndarray | VideoDecodeError]:
    """Yields each item's row or error, given the features of one set of variables."""
    (values,), is_readable, errors = features
    rows, remaining_errors = iter(values), iter(errors)
    return (next(rows if flag else remaining_errors) for flag in is_readable)


def collect_rows(results: Sequence[np.ndarray | VideoDecodeError], width: int) -> Features:
    """The inverse of `split_rows`."""
    errors = [result for result in results if isinstance(result, VideoDecodeError)]
    is_readable = np.array([not isinstance(result, VideoDecodeError) for result in results], bool)
    rows = np.array(list(itertools.compress(results, is_readable)), np.float32)
    return Features(rows.reshape(1, -1, width), is_readable, errors)
