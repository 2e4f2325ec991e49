"""Embeds videos into an `.npz` file."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Sequence
from typing import NamedTuple

from etils import epath

from data_pipelines import loader
from data_pipelines.decoding.arrays import ArrayLocation, hash_pixels
from data_pipelines.errors import VideoDecodeError
from data_pipelines.identity import cache
from data_pipelines.videos import Video
from temporal_jax.config.serialization import to_canonical_json
from temporal_jax.config.user_code import digest_user_code
from temporal_jax.inference.feature_extraction import FeatureExtractor
from temporal_jax.inference.segments import EmbeddingJob
from temporal_jax.runtime.distributed import all_gather_objects, run_on_primary_process
from temporal_jax.storage.embedding_writer import open_embedding_writer
from temporal_jax.storage.model_overrides import get_inference_values
from temporal_jax.storage.model_state import ModelState

_log = logging.getLogger(__name__)


class EmbeddingSummary(NamedTuple):
    """What was written to an embeddings file.

    Attributes:
        row_count: The number of videos or windows.
        feature_count: The length of an embedding.
        video_count: The number of videos requested.
        errors: One for each video that has no rows.
    """

    row_count: int
    feature_count: int
    video_count: int
    errors: list[VideoDecodeError]


def write_embedding_file(
    model: ModelState,
    videos: Sequence[Video],
    file: epath.Path,
    window: float | None,
    hop: float | None,
    skip_errors: bool,
) -> EmbeddingSummary:
    """Writes `file`, or continues an interrupted call with the same model and videos."""
    config = model.config
    job = EmbeddingJob(FeatureExtractor.from_config(config), model.variables, videos, window, hop)
    feature_count = config.encoder.get_feature_count(config.clip.shape)
    metadata = _create_metadata(model, window, hop)
    has_segments = any(video.segment for video in videos)
    video_columns = {"paths": [video.path for video in videos]}
    if has_segments and any(video.label is not None for video in videos):
        video_columns["labels"] = [video.label or "" for video in videos]
    options = [window, hop, job.durations, job.chunk_sizes]
    with contextlib.ExitStack() as stack:
        # Only the primary process has a writer.
        writer = run_on_primary_process(
            lambda: stack.enter_context(
                open_embedding_writer(file, _digest_job(model, videos, options), feature_count)
            )
        )
        first_chunk_index = all_gather_objects(writer.chunk_count if writer else 0)[0]
        if first_chunk_index:
            _log.info("Resuming the interrupted embedding of %r.", str(file))
        chunks = job.compute_chunks(first_chunk_index, "Encoding")
        for *columns, errors in stack.enter_context(contextlib.closing(chunks)):
            if errors and not skip_errors:
                raise errors[min(errors)]
            if writer:
                writer.append_chunk(columns, {i: error.reason for i, error in errors.items()})
        failures = sorted(all_gather_objects(writer.failures if writer else {})[0].items())
        all_errors = [VideoDecodeError(videos[index].path, reason) for index, reason in failures]
        has_times = has_segments or window is not None
        row_count = run_on_primary_process(
            lambda: writer and writer.write_archive(file, video_columns, has_times, metadata)
        )
    if all_errors and len(all_errors) == len(videos):
        raise all_errors[0]
    return EmbeddingSummary(
        all_gather_objects(row_count)[0] or 0, feature_count, len(videos), all_errors
    )


def _create_metadata(
    model: ModelState, window: float | None, hop: float | None
) -> dict[str, str | float]:
    origin = {
        "model": model.path,
        "model_digest": model.compute_weights_digest(),
        "model_config": json.dumps(get_inference_values(model.config)),
        "root": os.getcwd(),
    }
    return {**origin, **({"window": float(window), "hop": float(hop or window)} if window else {})}


def _digest_job(model: ModelState, videos: Sequence[Video], options: object) -> str:
    recordings = list(dict.fromkeys(video.get_recording() for video in videos))
    inputs = [
        model.compute_weights_digest(),
        to_canonical_json(model.config),
        digest_user_code(model.config),
        [(video.key, video.size) for video in videos],
        list(loader.map_in_threads(recordings, digest_video)),
        options,
    ]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def digest_video(video: Video) -> str:
    if isinstance(location := video.location, ArrayLocation):
        return f"{hash_pixels(location.read_pixels())} {location.frame_rate}"
    return cache.compute_digest(cache.get_cache_directory(), video)
