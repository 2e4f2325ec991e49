"""Reads clips from videos, through a cache of bounded size."""

import collections
import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from data_pipelines import sampling
from data_pipelines.decoding.base import Frame, VideoReader
from data_pipelines.errors import VideoDecodeError
from data_pipelines.recording_pool import RecordingPool
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from data_pipelines.views import Views, merge_extras

# The cache decodes whole blocks of samples, so that one read never decodes all of a long video.
_SAMPLES_PER_BLOCK = 128
_MAX_IDLE_READERS = 16
# A video's key, and whether its `regular_location` is read.
_TrackKey = tuple[object, bool]


class _CacheEntry(NamedTuple):
    sample_count: int
    sample_rate: float
    frames: dict[int, Frame]


class ClipReader:
    """Samples and crops clips, and caches decoded frames up to `cache_bytes`.

    Nothing is evicted, because after shuffling every video is equally likely to be read next.
    Cached and streamed videos give the same pixels. A reader is thread-safe.

    Args:
        clip: The shape of a clip.
        samplers: The clip samplers for training, where a video shorter than a sampler's `span` is
            sampled at a higher rate. Inference samples at `clip.fps` whenever one clip fits,
            because a rate that depends on the duration would reveal the duration.
        cache_bytes: The capacity of the cache.
    """

    def __init__(
        self, clip: ClipConfig, samplers: Sequence[Views] = (), cache_bytes: int = 0
    ) -> None:
        self.clip, self.samplers, self.cache_bytes = clip, samplers, cache_bytes
        self.cached_bytes = 0
        self._cache: dict[tuple[_TrackKey, float], _CacheEntry] = {}
        self._durations: dict[_TrackKey, float] = {}
        self._is_full = not cache_bytes
        self._lock = threading.Lock()
        self._pool = RecordingPool(_MAX_IDLE_READERS)
        # Frames are cropped to the region as they are decoded, so that the cache holds only that.
        self._cropped_clip = dataclasses.replace(clip, region=sampling.WHOLE_FRAME)

    def __reduce__(self) -> tuple[Any, ...]:
        """Each worker process starts with an empty cache."""
        return ClipReader, (self.clip, self.samplers, self.cache_bytes)

    @property
    def is_filling_cache(self) -> bool:
        return bool(self.cached_bytes) and not self._is_full

    def read_random_clips(
        self, video: Video, rng: np.random.Generator, window: tuple[float, float] | None = None
    ) -> tuple[UInt8[np.ndarray, "g t h w 3"], int, dict[str, np.ndarray]]:
        """Returns all samplers' clips with random crops, the first one's label, and all extras.

        With `window`, a start and a length in seconds, all clips are from that part of `video`.
        """
        clips, draws = [], []
        for sampler in self.samplers:
            with self._open_samples(video, sampler.span, bool(window)) as (
                count,
                rate,
                read_frames,
            ):
                first = 0
                if window:
                    required = sampling.get_sample_resolution(self.clip, sampler.span).min_frames
                    length = min(count, max(required, round(window[1] * rate)))
                    first, count = min(round(window[0] * rate), count - length), length
                draws.append(draw := sampling.sample_clip_indices(count, self.clip, sampler, rng))
                frames = read_frames(first + draw.frames)
                clips.append(
                    sampling.crop_and_resize(frames, sampler.looks, self._cropped_clip, rng)
                )
        pixels = clips[0] if len(clips) == 1 else np.concatenate(clips)
        return pixels, draws[0].label, merge_extras(draws)

    def read_uniform_clips(
        self, video: Video, count: int, crops: int = 1
    ) -> UInt8[np.ndarray, "n t h w 3"]:
        """Returns `count` clips at even intervals, for each of `crops` square crops."""
        with self._open_samples(video, 1) as (sample_count, _, read_frames):
            frames = read_frames(sampling.get_uniform_clip_indices(sample_count, self.clip, count))
            if crops == 1:
                return sampling.crop_and_resize(frames, range(count), self._cropped_clip)
            decoded, offsets = list(frames), np.linspace(0, 1, crops)
        return np.concatenate(
            [
                sampling.crop_and_resize(decoded, range(count), self._cropped_clip, None, offset)
                for offset in offsets
            ]
        )

    def read_clips_at(
        self, video: Video, seconds: Float[np.ndarray, " n"]
    ) -> UInt8[np.ndarray, "n t h w 3"]:
        """Returns a clip centered on each time in `seconds`."""
        with self._open_samples(video, 1) as (count, sample_rate, read_frames):
            indices = sampling.get_centered_clip_indices(count, self.clip, seconds * sample_rate)
            frames = read_frames(indices)
            return sampling.crop_and_resize(frames, range(len(seconds)), self._cropped_clip)

    @contextlib.contextmanager
    def _open_samples(
        self, video: Video, span: int, keep_open: bool = False
    ) -> Iterator[tuple[int, float, Callable[[np.ndarray], Iterator[Frame]]]]:
        """Yields the sample count and rate, and a function from sample indices to frames."""
        video = self.select_location(video, span)
        with contextlib.ExitStack() as stack:

            @functools.cache
            def get_reader() -> VideoReader:
                is_pooled = keep_open or video.segment
                return stack.enter_context(
                    self._pool.open_video(video) if is_pooled else video.open()
                )

            track = video.key, video.location is video.regular_location
            duration = self._durations.get(track) or get_reader().duration
            count, sample_rate = sampling.compute_sample_grid(duration, self.clip, span)
            key = track, sample_rate  # Spans that give the same rate share their frames.
            cached = self._cache.get(key) or _CacheEntry(count, sample_rate, {})

            def read_frames(clip_indices: np.ndarray) -> Iterator[Frame]:
                indices, frames = clip_indices.ravel(), cached.frames
                if not all(index in frames for index in indices.tolist()):
                    if self._is_full and (np.diff(indices) >= 0).all():
                        return self._stream_region(get_reader(), indices / sample_rate)
                    frames = self._read_through_cache(key, get_reader(), cached, np.unique(indices))
                return map(frames.__getitem__, indices.tolist())

            yield cached.sample_count, cached.sample_rate, read_frames

    def _stream_region(
        self, reader: VideoReader, times: Float[np.ndarray, " n"]
    ) -> Iterator[Frame]:
        frames, region = reader.stream(times, self.clip.short_side), self.clip.region
        if region == sampling.WHOLE_FRAME:
            return frames
        return (sampling.crop_region(frame, region).copy() for frame in frames)

    def select_location(self, video: Video, span: int) -> Video:
        """Prefers a store's frames at the store's frame rate, if `span` clips fit at `clip.fps`."""
        if video.regular_location is None:
            return video
        regular = video._replace(location=video.regular_location)
        with regular.open() as reader:
            is_short = sampling.get_sample_resolution(self.clip, span).is_too_short(reader.duration)
        return video if is_short else regular

    def _read_through_cache(
        self,
        key: tuple[_TrackKey, float],
        reader: VideoReader,
        cached: _CacheEntry,
        requested: Int[np.ndarray, " n"],
    ) -> dict[int, Frame]:
        def decode_frames(indices: np.ndarray) -> dict[int, Frame]:
            frames = self._stream_region(reader, indices / cached.sample_rate)
            return dict(zip(indices.tolist(), frames, strict=True))

        if self._is_full:
            return decode_frames(requested)
        blocks = (
            _SAMPLES_PER_BLOCK * np.unique(requested // _SAMPLES_PER_BLOCK)[:, None]
            + np.arange(_SAMPLES_PER_BLOCK)
        ).ravel()
        with self._lock:
            missing = [
                t for t in blocks[blocks < cached.sample_count].tolist() if t not in cached.frames
            ]
        try:
            decoded = decode_frames(np.array(missing)) if missing else {}
        except VideoDecodeError:  # The damage may be outside the requested frames.
            return decode_frames(requested)
        with self._lock:
            entry = self._cache.get(key, cached)
            new = {index: frame for index, frame in decoded.items() if index not in entry.frames}
            size = sum({id(frame): frame.nbytes for frame in new.values()}.values())
            self._is_full |= self.cached_bytes + size > self.cache_bytes
            if not self._is_full:
                self.cached_bytes += size
                entry.frames.update(new)
                self._cache[key], self._durations[key[0]] = entry, reader.duration
            frames = collections.ChainMap(decoded, entry.frames)
            return {index: frames[index] for index in requested.tolist()}
