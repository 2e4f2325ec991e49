"""Transcodes recordings to small H.264 files, which all common browsers play."""

import concurrent.futures
import hashlib
import logging
import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import IO, NamedTuple

import av
import numpy as np
from etils import epath
from tqdm.auto import tqdm

from data_pipelines import file_io
from data_pipelines.decoding import caching
from data_pipelines.decoding.base import Frame, VideoReader, resize_frame
from data_pipelines.errors import VideoDecodeError
from data_pipelines.identity import cache
from data_pipelines.videos import Video
from temporal_jax.exploration.recordings import RecordingFinder
from temporal_jax.storage.output_files import PRODUCER

DIRECTORY_NAME = "media"
# The hashes are of the recording's path, and of its version.
_FILE_NAME = re.compile(rf"({PRODUCER}-[0-9a-f]{{16}})-[0-9a-f]{{16}}\.mp4")
_SHORT_SIDE, _MAX_FRAME_RATE, _FRAMES_PER_READ = 240, 30.5, 1500
_ENCODER_OPTIONS = {"crf": "26", "preset": "veryfast", "profile": "main", "threads": "1"}
_BT601_COLORSPACE = 6
_MAX_WARNING_COUNT = 5
_log = logging.getLogger(__name__)


class Proxy(NamedTuple):
    """The `url` relative to the page and the `duration` in seconds, or else the `error`."""

    url: str = ""
    duration: float = 0.0
    error: str = ""


def write_proxies(
    paths: Sequence[str], finder: RecordingFinder, page_directory: epath.Path
) -> list[Proxy]:
    """Returns the proxy of each recording, and transcodes only those that lack a current one."""
    directory = page_directory / DIRECTORY_NAME
    with file_io.translate_os_errors("create", directory):
        directory.mkdir(parents=True, exist_ok=True)
    existing = {match[1]: match[0] for match in _list_proxies(directory)}
    videos = [_find_video(finder, path) for path in paths]
    cancellation = threading.Event()

    def write_proxy(path: str, video: Video | VideoDecodeError) -> Proxy:
        prefix = f"{PRODUCER}-{_hash_values(path)}"
        try:
            if isinstance(video, Video):
                file = directory / f"{prefix}-{_hash_version(video)}.mp4"
                if not file.exists():
                    with video.open() as reader, file_io.open_atomically(file) as stream:
                        _transcode_video(reader, stream, cancellation)
            elif prefix in existing:  # Its disk may be disconnected.
                file = directory / existing[prefix]
            else:
                raise video
        except VideoDecodeError as error:
            return Proxy(error=error.reason)
        return Proxy(f"{DIRECTORY_NAME}/{file.name}", _read_duration(file))

    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            results = pool.map(write_proxy, paths, videos)
            proxies = list(tqdm(results, "Transcoding", len(paths), leave=False, disable=None))
        finally:  # Otherwise an interrupt would wait for whole recordings.
            cancellation.set()
            pool.shutdown(cancel_futures=True)
    failures = [(path, p.error) for path, p in zip(paths, proxies, strict=True) if p.error]
    for path, reason in failures[:_MAX_WARNING_COUNT]:
        _log.warning("The page cannot play %r: %s.", path, reason)
    if len(failures) > _MAX_WARNING_COUNT:
        _log.warning("In all, it cannot play %d of %d recordings.", len(failures), len(paths))
    return proxies


def remove_unused_proxies(page_directory: epath.Path, proxies: Sequence[Proxy]) -> None:
    directory, urls = page_directory / DIRECTORY_NAME, {proxy.url for proxy in proxies}
    for match in _list_proxies(directory):
        if f"{DIRECTORY_NAME}/{match[0]}" not in urls:
            (directory / match[0]).unlink(missing_ok=True)


def _list_proxies(directory: epath.Path) -> list[re.Match[str]]:
    files = directory.iterdir() if directory.exists() else ()
    return [match for file in files if (match := _FILE_NAME.fullmatch(file.name))]


def _find_video(finder: RecordingFinder, path: str) -> Video | VideoDecodeError:
    try:
        return finder.find_video(path)
    except VideoDecodeError as error:
        return error


def _hash_version(video: Video) -> str:
    # A record has a digest, and no file of its own.
    content = video.digest or caching.hash_file_versions(cache.list_files(video))
    return _hash_values(content, video.location, _SHORT_SIDE, _MAX_FRAME_RATE, _ENCODER_OPTIONS)


def _hash_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def _read_duration(file: epath.Path) -> float:
    try:
        with file.open("rb") as stream, av.open(stream) as container:
            return (container.duration or 0) / av.time_base
    except av.FFmpegError as error:
        raise VideoDecodeError(str(file), "it is damaged") from error


def _transcode_video(reader: VideoReader, output: IO[bytes], cancellation: threading.Event) -> None:
    """Writes a constant frame rate from time 0, so that the player's times are the reader's."""
    rate = Fraction(reader.frame_rate / math.ceil(reader.frame_rate / _MAX_FRAME_RATE))
    rate = rate.limit_denominator(1001) if rate >= 1 else 1 / (1 / rate).limit_denominator(1001)
    frame_count = math.ceil((reader.duration + 0.5 / reader.frame_rate) * rate)
    times = np.minimum(np.arange(frame_count) / float(rate), reader.duration)
    with av.open(output, "w", "mp4") as container:
        # With a keyframe each second, a seek decodes few frames.
        options = _ENCODER_OPTIONS | {"g": str(math.ceil(rate))}
        stream = container.add_stream("libx264", rate, options)
        codec = stream.codec_context
        for index, frame in enumerate(_read_frames(reader, times)):
            if cancellation.is_set():
                raise concurrent.futures.CancelledError
            if not index:  # 4:2:0 chroma needs even sizes.
                codec.height, codec.width = (max(2, side - side % 2) for side in frame.shape[:2])
                codec.pix_fmt, codec.colorspace = "yuv420p", _BT601_COLORSPACE
            pixels = np.ascontiguousarray(resize_frame(frame, (codec.width, codec.height)))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def _read_frames(reader: VideoReader, times: np.ndarray) -> Iterator[Frame]:
    """Yields a frame for each time. After the first frame, a damaged second is black."""
    index, frame, has_warned = 0, None, False
    while index < len(times):
        try:
            for frame in reader.stream(times[index : index + _FRAMES_PER_READ], _SHORT_SIDE):
                index += 1
                yield frame
        except VideoDecodeError as error:
            if frame is None:
                raise
            if not has_warned:
                _log.warning("The page shows part of %r as black: %s.", error.path, error.reason)
            count = int(times.searchsorted(times[index] + 1)) - index
            index, has_warned = index + count, True
            yield from [np.zeros_like(frame)] * count
