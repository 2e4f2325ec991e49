"""Computes digests and fingerprints once, and stores them in the user's cache directory."""

import contextlib
import functools
import hashlib
import logging
import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from data_pipelines.decoding.arrays import ArrayLocation, hash_pixels
from data_pipelines.decoding.caching import hash_file_versions
from data_pipelines.errors import VideoDecodeError
from data_pipelines.file_io import write_bytes_atomically
from data_pipelines.identity.fingerprint import compute_fingerprint
from data_pipelines.parallel import map_videos
from data_pipelines.videos import Video, has_segments, list_recordings

_DIRECTORY_NAME = "fingerprints-1"
_CHECKSUM_BYTES = 4
_MIN_VIDEOS_TO_ANNOUNCE = 100
_log = logging.getLogger(__name__)


def identify_videos(videos: Sequence[Video]) -> list[Video]:
    """Returns the videos with their digests and fingerprints. A segment's are its recording's."""
    if has_segments(videos):
        recordings = {video.path: video for video in identify_videos(list_recordings(videos))}
        return [
            v._replace(digest=recordings[v.path].digest, fingerprint=recordings[v.path].fingerprint)
            for v in videos
        ]
    directory = get_cache_directory()
    results = [_read_cached_identity(directory, video) for video in videos]
    pending = [i for i, video in enumerate(results) if video.fingerprint is None]
    if len(pending) >= _MIN_VIDEOS_TO_ANNOUNCE:
        _log.info("Fingerprinting %d videos. Later commands reuse the result.", len(pending))
    if pending:
        identify = functools.partial(identify_video, directory)
        computed = map_videos(identify, [results[i] for i in pending], "Fingerprinting")
        for index, video in zip(pending, computed, strict=True):
            results[index] = video
    return results


def identify_video(directory: Path, video: Video) -> Video:
    """`identify_videos` for one video. A failed read is never cached, so it is retried."""
    video = _read_cached_identity(
        directory, video._replace(digest=compute_digest(directory, video))
    )
    if video.fingerprint is not None:
        return video
    try:
        with video.open() as reader:
            fingerprint, is_complete = compute_fingerprint(reader)
    except VideoDecodeError:
        fingerprint, is_complete = b"", False
    if is_complete and video.digest:
        _write_entry(directory, _get_fingerprint_key(video), fingerprint)
    return video._replace(fingerprint=fingerprint)


def compute_digest(directory: Path, video: Video) -> str:
    """Returns a hash of all of a video's bytes, or an empty string if there are none to read."""
    if video.digest:
        return video.digest
    if isinstance(video.location, ArrayLocation):
        return hash_pixels(video.location.read_pixels())
    try:
        paths = list_files(video)
        key, content = hash_file_versions(paths), hashlib.sha256()
        if cached := _read_entry(directory, key):
            return cached.hex()
        for path in paths:
            with open(path, "rb") as file:
                content.update(hashlib.file_digest(file, "sha256").digest())
    except (OSError, VideoDecodeError):
        return ""
    if not any(map(os.path.getsize, paths)):
        return ""
    _write_entry(directory, key, digest := content.digest()[:16])
    return digest.hex()


def list_files(video: Video) -> list[str]:
    """Returns the files that hold a video, unless it is a record."""
    list_images = getattr(video.location, "list_files", None)
    return list_images(video.path) if list_images else [video.path]


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("temporal-jax") / _DIRECTORY_NAME


def _read_cached_identity(directory: Path, video: Video) -> Video:
    if video.fingerprint is not None:
        return video
    digest = video.digest
    if not digest and not isinstance(video.location, ArrayLocation):
        with contextlib.suppress(OSError, VideoDecodeError):
            digest = (_read_entry(directory, hash_file_versions(list_files(video))) or b"").hex()
    video = video._replace(digest=digest)
    fingerprint = _read_entry(directory, _get_fingerprint_key(video)) if digest else None
    return video._replace(fingerprint=fingerprint)


def _get_fingerprint_key(video: Video) -> object:
    return video.digest, type(video.location).__name__, getattr(video.location, "frame_rate", None)


def _get_entry_path(directory: Path, key: object) -> Path:
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    return directory / name[:2] / name[2:32]


def _read_entry(directory: Path, key: object) -> bytes | None:
    try:
        entry = _get_entry_path(directory, key).read_bytes()
    except OSError:
        return None
    value = entry[_CHECKSUM_BYTES:]
    return value if value and entry == _prepend_checksum(value) else None


def _write_entry(directory: Path, key: object, value: bytes) -> None:
    with contextlib.suppress(OSError):  # A read-only or full cache only costs time.
        (path := _get_entry_path(directory, key)).parent.mkdir(parents=True, exist_ok=True)
        write_bytes_atomically(path, _prepend_checksum(value))


def _prepend_checksum(value: bytes) -> bytes:
    return zlib.crc32(value).to_bytes(_CHECKSUM_BYTES) + value
