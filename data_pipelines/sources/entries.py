"""The rows of a list, whatever its format."""

import dataclasses
import re
from typing import NamedTuple

# A CSV file that is safe for spreadsheets has an apostrophe before text that looks like a formula.
_FORMULA_ESCAPE = re.compile(r"\A'(?=[=+@-])")


class Playlist(NamedTuple):
    """Files that play one after another, on one time axis.

    Attributes:
        durations: That of each file in seconds, if the table declares them.
        total_duration: If set, `paths` may be incomplete, and must add up to this.
    """

    paths: tuple[str, ...]
    durations: tuple[float, ...] = ()
    total_duration: float | None = None


class Bounds(NamedTuple):
    """A row's start and end, in seconds or in frames.

    Attributes:
        is_point: The row is an instant, at `start`.
        playlist: The files that the times refer to, in place of the row's path.
        grouped_end: The end, if the table's decimal mark could instead group thousands.
    """

    start: float
    end: float
    in_frames: bool = False
    is_point: bool = False
    playlist: Playlist | None = None
    grouped_end: float | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """One row of a list.

    Attributes:
        alias: Another stem that its file may have.
        bounds: None for a whole video.
        is_path_inferred: The table names no video, and `path` is the table's own stem.
        is_exported: An annotation tool wrote the row. Its path may be of another machine, and its
            segment may be listed again with another label.
    """

    path: str
    label: str | None = None
    split: str | None = None
    alias: str | None = None
    location: str = dataclasses.field(default="", compare=False, repr=False)
    bounds: Bounds | None = None
    is_path_inferred: bool = False
    is_exported: bool = False

    def list_references(self) -> list["Entry"]:
        """Returns an entry for each file that it needs, equal for all segments of that file."""
        if self.bounds is None:
            return [self]
        paths = self.bounds.playlist.paths if self.bounds.playlist else [self.path]
        return [dataclasses.replace(self, path=path, label=None, bounds=None) for path in paths]


def normalize_path(text: str) -> str:
    return _FORMULA_ESCAPE.sub("", text).replace("\\", "/").removeprefix("./").rstrip("/")


def normalize_label(text: str) -> str | None:
    # Spreadsheets and pandas write the class 7 as 7.0.
    return " ".join(re.sub(r"^(\d+)\.0+$", r"\1", _FORMULA_ESCAPE.sub("", text)).split()) or None
