"""Finds the TIFF stacks and the frame sequences in one directory."""

import hashlib
import os
from collections.abc import Iterable
from typing import NamedTuple

from data_pipelines.decoding import caching, sequences, tiffs
from data_pipelines.errors import VideoDecodeError


class ImageVideos(NamedTuple):
    """A directory's image-based videos.

    Attributes:
        stacks: The names of the TIFF files with several frames.
        sequences: Each sequence's pattern, and the names of its images in playback order.
    """

    stacks: list[str]
    sequences: list[tuple[str, list[str]]]


def find_image_videos(directory: str, names: Iterable[str]) -> ImageVideos:
    """Classifies `names`, the files in `directory`. Of those, it opens only TIFF files."""
    names = sorted(name for name in names if not name.startswith("."))
    tiff_paths = [os.path.join(directory, n) for n in names if tiffs.has_tiff_extension(n)]
    tiff_paths = list(filter(os.path.isfile, tiff_paths))

    def classify_names() -> ImageVideos:
        stacks = [os.path.basename(path) for path in tiff_paths if is_tiff_stack(path)]
        images = set(names).difference(stacks)
        return ImageVideos(stacks, list(sequences.group_sequences(images).items()))

    version = hashlib.sha256(os.fsencode("\0".join(names))).digest()
    version += caching.hash_file_versions(tiff_paths)
    return caching.get_or_compute("directory", version, classify_names)


def is_tiff_stack(path: str) -> bool:
    """Returns whether `path` is a readable TIFF file with several frames."""
    try:
        return tiffs.has_tiff_extension(path) and len(tiffs.read_layout(path).offsets) > 1
    except VideoDecodeError:
        return False


def list_sequence_files(path: str) -> list[str]:
    """Returns the files of a directory's only sequence, or of `DIRECTORY/PATTERN`; else none."""
    directory, pattern = (path, None) if os.path.isdir(path) else os.path.split(path)
    with os.scandir(directory or ".") as entries:
        names = [entry.name for entry in entries if not entry.is_dir()]
    groups = find_image_videos(directory, names).sequences
    matches = [images for key, images in groups if pattern in (None, key)]
    return [os.path.join(directory, name) for name in matches[0]] if len(matches) == 1 else []
