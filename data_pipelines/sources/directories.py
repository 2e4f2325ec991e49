"""Lists the videos in a directory tree."""

import dataclasses
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from data_pipelines.decoding import directories, sequences
from data_pipelines.decoding.images import ImageSequence, TiffStack
from data_pipelines.errors import FileAccessError, UserError
from data_pipelines.videos import SPLIT_NAMES, Video, VideoDataset

_VIDEO_EXTENSIONS = (
    "264|265|3g2|3gp|3gpp|amv|apng|asf|avc|avi|bik|cine|dav|divx|dv|f4v|flc|fli|flv|gif|h261|h263"
    "|h264|h265|hevc|ivf|m1v|m2p|m2t|m2ts|m2v|m4v|mj2|mjp2|mjpeg|mjpg|mkv|mod|mov|mp4|mpe|mpeg|mpg"
    "|mpv|mts|mxf|nut|obu|ogm|ogv|qt|rm|rmvb|ser|tod|trp|ts|vc1|vob|vro|webm|wmv|wtv|xvid|y4m"
)
# The extension of any file that can be a video by itself.
EXTENSION = rf"\.(?:{_VIDEO_EXTENSIONS}|btf|tf8|tiff?)"
_EXTENSION_PATTERN = re.compile(EXTENSION + r"\Z", re.IGNORECASE)
_VIDEO_FILE = re.compile(rf"\.(?:{_VIDEO_EXTENSIONS})\Z", re.IGNORECASE)


def get_stem(name: str) -> str:
    """Returns a name without its video extension, if it has one."""
    return _EXTENSION_PATTERN.sub("", name)


def has_video_extension(file: Path) -> bool:
    return get_stem(file.name) != file.name


def list_directory(root: Path, frame_rate: float) -> VideoDataset:
    """Lists a directory of videos. Without a `train/` subdirectory, all are for training."""
    split_directories: dict[str, Path] = {}
    for child in sorted(root.iterdir()):
        split = SPLIT_NAMES.get(child.name.lower())
        if split and child.is_dir() and split_directories.setdefault(split, child) != child:
            names = f"{split_directories[split].name!r} and {child.name!r}"
            raise UserError(
                f"{str(root)!r} has two {split} directories, {names}. Merge or rename them."
            )
    if "train" in split_directories:
        return _scan_splits(root, split_directories, frame_rate)
    if split_directories:
        name = next(iter(split_directories.values())).name
        raise UserError(
            f"{str(root)!r} has a {name!r} directory but no 'train' directory. Move the training"
            " videos into 'train', so that held-out ones are not trained on."
        )
    return scan_directory(root, frame_rate)


def scan_directory(root: Path, frame_rate: float) -> VideoDataset:
    """Lists all the videos under `root` as `train`, ignoring split directories."""
    videos, skipped = _scan_tree(root, frame_rate)
    if not videos:
        example = (
            f" It has {len(skipped)} other file(s), such as {skipped[0]!r}." if skipped else ""
        )
        raise UserError(
            f"There are no videos in {str(root)!r}.{example} Give a directory with files such as"
            " .mp4, .avi, .mov, .mkv or .webm, or directories of numbered images, at any depth."
        )
    return dataclasses.replace(VideoDataset.from_splits({"train": videos}), skipped_files=skipped)


def resolve_video(path: str, frame_rate: float) -> Video | None:
    """Returns the file, TIFF stack or image sequence at `path`, if there is exactly one."""
    try:
        is_pattern = sequences.WILDCARD in os.path.basename(path) and not os.path.lexists(path)
        if not (is_pattern or os.path.isdir(path)):
            location = TiffStack(frame_rate) if directories.is_tiff_stack(path) else None
            return Video(path, size=os.path.getsize(path), location=location)
        count = len(directories.list_sequence_files(path))
    except OSError:
        return None
    return Video(path, size=count, location=ImageSequence(frame_rate)) if count else None


def _scan_splits(root: Path, split_directories: dict[str, Path], frame_rate: float) -> VideoDataset:
    train = scan_directory(split_directories["train"], frame_rate)
    splits, skipped = {"train": list(train.train)}, list(train.skipped_files)
    for split, directory in split_directories.items():
        if split != "train":
            splits[split], others = _scan_tree(directory, frame_rate)
            skipped += others
    for parent, files in _walk_tree(root, excluded=split_directories.values()):
        skipped += [os.path.join(parent, file) for file in files]
    missing: dict[str, list[str]] = {split: [] for split, videos in splits.items() if not videos}
    return dataclasses.replace(
        VideoDataset.from_splits(splits), missing=missing, skipped_files=sorted(skipped)
    )


def _scan_tree(root: Path, frame_rate: float) -> tuple[list[Video], list[str]]:
    """Returns the videos under `root`, and the paths of the visible files that belong to none."""

    def raise_listing_error(error: OSError) -> None:
        raise FileAccessError(
            f"Cannot list {error.filename!r}: {error.strerror}. Make it readable, or move it."
        )

    videos: list[Video] = []
    skipped: list[str] = []
    tree = _walk_tree(root, raise_listing_error)
    # The root comes last: beside subdirectories that hold videos, its images are illustrations.
    for parent, files in itertools.chain(tree, [next(tree)]):
        parts = Path(parent).relative_to(root).parts
        with_sequences = not (_has_video_file(parent) if parts else videos)
        used = set()
        for video, names in _list_videos(parent, files, parts, frame_rate, with_sequences):
            videos.append(video._replace(name=video.name or root.name))
            used.update(names)
        skipped += [os.path.join(parent, file) for file in files if file not in used]
    return videos, sorted(skipped)


def _list_videos(
    directory: str,
    files: list[str],
    parts: tuple[str, ...],
    frame_rate: float,
    with_sequences: bool,
) -> Iterator[tuple[Video, list[str]]]:
    """Yields each video in `directory`, which is at `parts` under the root, with its files."""
    # macOS writes accents as separate characters.
    label = unicodedata.normalize("NFC", parts[0]) if parts else None
    images = directories.find_image_videos(directory, files)
    video_files = list(filter(_VIDEO_FILE.search, files))
    for names, location in ((video_files, None), (images.stacks, TiffStack(frame_rate))):
        for file in names:
            path = os.path.join(directory, file)
            size = os.path.getsize(path) if os.path.exists(path) else 0  # A link may dangle.
            yield Video(path, "/".join((*parts, file)), label, size, location), [file]
    if video_files or not with_sequences:  # Images beside videos are thumbnails.
        return
    for pattern, names in images.sequences:
        if len(images.sequences) == 1:
            video = Video(directory, "/".join(parts), label if parts[1:] else None)
        else:
            video = Video(os.path.join(directory, pattern), "/".join((*parts, pattern)), label)
        yield video._replace(size=len(names), location=ImageSequence(frame_rate)), names


def _walk_tree(
    root: Path, on_error: Callable[[OSError], None] | None = None, excluded: Iterable[Path] = ()
) -> Iterator[tuple[str, list[str]]]:
    """Yields each visible directory outside `excluded` once, with its visible files."""
    visited = set(map(os.path.realpath, excluded))
    for parent, children, files in os.walk(root, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:  # Links can form loops.
            children.clear()
            continue
        visited.add(real)
        children[:] = _filter_visible(children)
        yield parent, _filter_visible(files)


def _has_video_file(directory: str) -> bool:
    """A directory that is named after a video file holds frames extracted from that file."""
    return any(
        os.path.isfile(directory + extension) for extension in (".mp4", ".avi", ".mkv", ".webm")
    )


def _filter_visible(names: Iterable[str]) -> list[str]:
    # Synology, Windows and macOS archives keep previews and deleted files under these.
    hidden = (".", "@eaDir", "$RECYCLE.BIN", "__MACOSX", "lost+found", "System Volume Information")
    return sorted(name for name in names if not name.startswith(hidden))
