"""Lists a data set's videos with their labels and splits. `docs/guides/data.md` has the rules."""

from data_pipelines.sources.collection import (
    VideoInput,
    collect_videos,
    list_videos,
    open_collection,
)
from data_pipelines.sources.paths import (
    FRAME_RATE,
    PathLike,
    check_paths_exist,
    is_path,
    list_dataset,
    open_dataset,
)

__all__ = [
    "FRAME_RATE",
    "PathLike",
    "VideoInput",
    "check_paths_exist",
    "collect_videos",
    "is_path",
    "list_dataset",
    "list_videos",
    "open_collection",
    "open_dataset",
]
