"""Checks that a resumed store has the same videos and resolution."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from etils import epath

from data_pipelines.errors import ArgumentError
from data_pipelines.identity import cache
from data_pipelines.store.layout import Row, Shard, StoreMetadata
from data_pipelines.videos import Video

_SAMPLE_BYTES = 1 << 14


def restore_sizes(
    split: str, videos: Sequence[Video], listings: Mapping[Shard, Sequence[Row]]
) -> list[Video]:
    """Gives stored videos their recorded sizes, so that a repair moves none to another shard."""
    rows = (row for shard, rows in listings.items() if shard.split == split for row in rows)
    sizes = {row.name: row.size for row in rows}
    return [video._replace(size=sizes.get(video.name, video.size)) for video in videos]


def check_metadata(root: epath.Path, stored: StoreMetadata, requested: StoreMetadata) -> None:
    """Raises unless the store in `root` was started with the `requested` metadata."""
    if stored.resolution != requested.resolution:
        raise _create_mismatch_error(root, f"{stored.resolution}, not {requested.resolution}")
    if any(getattr(stored, f) != getattr(requested, f) for f in ("listing_digest", "shard_counts")):
        raise _create_mismatch_error(root, "other videos, labels or splits")
    if stored.frame_rate not in (None, requested.frame_rate):
        cause = f"data.frame_rate={stored.frame_rate}, not {requested.frame_rate}"
        raise _create_mismatch_error(root, cause)


def check_content(root: epath.Path, videos: Sequence[Video], rows: Sequence[Row]) -> None:
    """Raises if a video that a finished shard holds has changed."""
    directory = cache.get_cache_directory()
    for video, row in zip(videos, rows, strict=True):
        if row.error:
            continue
        digest = cache.compute_digest(directory, video)
        if digest and digest != row.digest and _compute_format_1_digest(video) != row.digest:
            raise _create_mismatch_error(root, f"other content in {video.path!r}")


def _compute_format_1_digest(video: Video) -> str:
    """Hashes a few images of a sequence, or five samples of a file."""
    with contextlib.suppress(OSError):
        paths = cache.list_files(video)
        if paths != [video.path]:
            size, parts = len(paths), [Path(p).read_bytes() for p in paths[:: len(paths) // 4 + 1]]
        else:
            size, parts = Path(video.path).stat().st_size, []
            with open(video.path, "rb") as file:
                for quarter in range(5):
                    file.seek(max(0, size - _SAMPLE_BYTES) * quarter // 4)
                    parts.append(file.read(_SAMPLE_BYTES))
        return hashlib.sha256(b"".join([str(size).encode(), *parts])).hexdigest()[:32]
    return ""


def _create_mismatch_error(root: epath.Path, cause: str) -> ArgumentError:
    return ArgumentError(
        "out", f"The store {str(root)!r} was started with {cause}. Set out to a new directory."
    )
