"""A score that needs no labels: whether a video's last clip retrieves its first."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from data_pipelines import loader
from data_pipelines.clip_reader import ClipReader
from data_pipelines.duration_sampling import DurationSampler, uses_duration
from data_pipelines.videos import Video
from data_pipelines.views import Draw
from temporal_jax.augmentation import AugmentationConfig
from temporal_jax.encoders import Variables
from temporal_jax.evaluation.confidence_intervals import to_percent
from temporal_jax.evaluation.knn import score_neighbors
from temporal_jax.evaluation.results import ClipRetrievalResult
from temporal_jax.inference.batch_encoding import encode_stream
from temporal_jax.inference.feature_extraction import FeatureExtractor

_QUERY_COUNT = 256
_PAIR_SPAN = 3
_AUGMENTATION = AugmentationConfig(
    flip=0.5, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1, grey=0.2
)
_SEED = 2**31 - 1


class _SeparatedPairSampler:
    """A triplet's first and last clips. In a short video they are closer, to keep `clip.fps`."""

    looks = (0, 1)
    span = 1

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        return Draw(np.array([[0], [min(2 * frames, room - frames)]]) + np.arange(frames))


def score_clip_retrieval(
    extractor: FeatureExtractor, variable_sets: Sequence[Variables], videos: Sequence[Video]
) -> ClipRetrievalResult:
    """Scores the trained and the untrained variables on random, augmented pairs of clips.

    In long recordings, each moment takes the role of a video.
    """
    reader = ClipReader(extractor.reader.clip, [_SeparatedPairSampler()])
    is_long = uses_duration(videos, "auto")
    duration_sampler = (
        DurationSampler.from_videos(videos, reader.clip, _PAIR_SPAN) if is_long else None
    )
    augment = jax.jit(lambda index, clips: _AUGMENTATION(jax.random.key(index)[None], clips))
    video_indices = []

    def read_pairs() -> Iterator[np.ndarray]:
        batches = loader.stream_batches(videos, reader, 1, _SEED, duration_sampler=duration_sampler)
        with contextlib.closing(batches):
            for index, example in enumerate(itertools.islice(batches, _QUERY_COUNT)):
                video_indices.append(example.video[0])
                yield np.asarray(augment(index, example.clips))

    features = np.stack(list(encode_stream(extractor.encoder, variable_sets, read_pairs())), 1)
    labels = np.array(video_indices)
    trained, untrained = (
        to_percent(score_neighbors(z[:, 0], labels, z[:, 1], labels)["recall_at_1"])
        for z in features
    )
    return ClipRetrievalResult(trained, untrained, len(set(video_indices)))
