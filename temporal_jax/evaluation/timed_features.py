"""A model's embeddings through the cache, with the time that computing each of them took."""

import time
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float

from data_pipelines.errors import VideoDecodeError
from data_pipelines.videos import Video, has_segments
from temporal_jax.inference.cached_encoding import collect_rows, read_through_cache, split_rows
from temporal_jax.inference.feature_extraction import (
    FeatureExtractor,
    Features,
    create_progress_bar,
)
from temporal_jax.runtime.distributed import all_gather_objects
from temporal_jax.storage.model_state import ModelState

# An interruption loses one chunk. Decoding and encoding do not overlap between chunks.
_MIN_CHUNK_SECONDS = 10
_COST_COLUMN_COUNT = 2


def read_timed_features(
    model: ModelState, videos: Sequence[Video], title: str, store_resolution: str = ""
) -> tuple[Features, Float[np.ndarray, "rows 2"]]:
    """Returns the embeddings of `videos`, and the seconds and CPU seconds of each readable one.

    The cache stores the times with the embeddings, separately for each kind and number of devices.

    Args:
        model: It is encoded as by `Model.embed`.
        videos: Any of them may be a segment.
        title: That of the progress bar.
        store_resolution: If the videos are in a store, whose records have their originals' digests.
    """
    extractor = FeatureExtractor.from_config(model.config)
    results = read_through_cache(
        model,
        extractor,
        videos,
        lambda missing: _encode_chunks(model, extractor, missing, title),
        np.asarray,
        ["timed", jax.devices()[0].device_kind, jax.device_count(), store_resolution],
    )
    width = model.config.encoder.get_feature_count(model.config.clip.shape)
    features = collect_rows(results, width + _COST_COLUMN_COUNT)
    return features._replace(values=features.values[..., :width]), features.values[0, :, width:]


def _encode_chunks(
    model: ModelState, extractor: FeatureExtractor, videos: Sequence[Video], title: str
) -> Iterator[np.ndarray | VideoDecodeError]:
    """Yields each video's embedding followed by its share of its chunk's times, or its error."""
    variables = jax.device_put(model.variables)
    start, chunk_size = 0, extractor.batch_size * jax.device_count()
    compiled_kinds = set()  # Segments and whole videos have different batch shapes.
    with create_progress_bar(title, len(videos)) as bar:
        while chunk := videos[start : start + chunk_size]:
            if (kind := has_segments(chunk)) not in compiled_kinds:
                trials = (
                    extractor.extract_videos([v], variables)
                    for v in chunk
                    if bool(v.segment) == kind
                )
                if any(trial.is_readable[0] for trial in trials):
                    compiled_kinds.add(kind)
            clocks = _read_clocks()
            features = extractor.extract_rows(chunk, [variables], bar)
            seconds, cpu_seconds = np.transpose(all_gather_objects(_read_clocks() - clocks))
            cost = np.float32([seconds.max(), cpu_seconds.sum()]) / max(1, features.values.shape[1])
            for row in split_rows(features):
                yield row if isinstance(row, VideoDecodeError) else np.append(row, cost)
            start += len(chunk)
            if seconds.max() < _MIN_CHUNK_SECONDS:
                chunk_size *= 2


def _read_clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])
