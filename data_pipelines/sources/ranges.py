"""Turns the bounds of a table's rows into segments of their recordings, and checks their range."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from data_pipelines.errors import UserError
from data_pipelines.sources.entries import Bounds, Entry, Playlist
from data_pipelines.sources.time_values import AMBIGUITY
from data_pipelines.store.reading import StoreLocation
from data_pipelines.timing import Timing, read_recording_timings
from data_pipelines.videos import Video

# Players report the duration of the longest stream, which may be the audio.
_END_TOLERANCE_SECONDS = 0.5
_POINT_SECONDS = 1.0
_MIN_PLAUSIBLE_SECONDS = 0.01
_log = logging.getLogger(__name__)


def resolve_rows(
    entries: Sequence[Entry], matches: Mapping[Entry, Video | None]
) -> list[tuple[Entry, Video | None]]:
    """Pairs each entry with its video or segment, or with several if it spans several files.

    Args:
        entries: The rows.
        matches: The video of each of their references, or None if that is missing.

    Raises:
        UserError: If a row is not within its recording.
    """
    references = dict.fromkeys(r for e in entries if e.bounds for r in e.list_references())
    resolver = _Resolver(
        matches, read_recording_timings([v for r in references if (v := matches[r])])
    )
    pairs: list[tuple[Entry, Video | None]] = []
    for entry in entries:
        pairs += (
            resolver.resolve_row(entry, entry.bounds) if entry.bounds else [(entry, matches[entry])]
        )
    resolver.check_unit(pairs)
    resolver.check_decimal_mark(pairs)
    if point_count := sum(bool(entry.bounds and entry.bounds.is_point) for entry in entries):
        _log.info("Each of %d point events is a segment of %g s.", point_count, _POINT_SECONDS)
    return pairs


class _Resolver:
    def __init__(
        self, matches: Mapping[Entry, Video | None], timings: Mapping[str, Timing]
    ) -> None:
        self._matches, self._timings = matches, timings
        self._frame_times: dict[str, np.ndarray] = {}

    def resolve_row(self, entry: Entry, bounds: Bounds) -> Iterator[tuple[Entry, Video | None]]:
        references = entry.list_references()
        videos = [self._matches[reference] for reference in references]
        timings = [self._timings.get(video.path) if video else None for video in videos]
        start, end = bounds.start, bounds.end
        if bounds.in_frames and videos[0] and timings[0]:
            start, end = self._convert_frames(entry, bounds, videos[0], timings[0])
        durations = _list_durations(entry, bounds.playlist, timings)
        offsets = [0.0, *itertools.accumulate(durations)]
        # A point event on a boundary belongs to the file that starts there.
        first = min(int(np.searchsorted(offsets, start, "right")), len(videos)) - 1
        for index in range(first, len(videos)):
            if index > first and end <= offsets[index]:
                break
            local_start, local_end = max(0.0, start - offsets[index]), end - offsets[index]
            if index < len(videos) - 1:
                local_end = min(local_end, durations[index])
            if not (video := videos[index]):
                yield references[index], None
                continue
            if timing := timings[index]:
                _check_range(entry, video, local_start, local_end, timing)
            if bounds.is_point:
                local_start = max(0.0, local_start - _POINT_SECONDS / 2)
                local_end = min(
                    local_end + _POINT_SECONDS / 2, timing.duration if timing else np.inf
                )
            segment = round(local_start, 9), round(local_end, 9)
            yield entry, video._replace(name=video.name or references[index].path, segment=segment)

    def check_unit(self, pairs: Sequence[tuple[Entry, Video | None]]) -> None:
        """Raises if no segment is long enough for a frame, as when times are fractions of a day."""
        rows = [(e, v) for e, v in pairs if v and v.segment and v.path in self._timings]
        for _, video in rows:
            start, end = video.segment or (0, 0)
            if end - start >= min(
                _MIN_PLAUSIBLE_SECONDS, 0.5 / self._timings[video.path].frame_rate
            ):
                return
        if rows:
            raise UserError(
                f"The segment in {rows[0][0].location}, like all others, is shorter than a frame."
                " Write the times in seconds."
            )

    def check_decimal_mark(self, pairs: Sequence[tuple[Entry, Video | None]]) -> None:
        """Raises if the rows would also fit their recordings with 1.234 read as 1234."""
        doubtful = None
        for entry, video in pairs:
            timing = self._timings.get(video.path) if video else None
            if timing and entry.bounds and (end := entry.bounds.grouped_end):
                if end > timing.duration + _END_TOLERANCE_SECONDS:
                    return
                doubtful = doubtful or (entry if end != entry.bounds.end else None)
        if doubtful:
            raise UserError(f"The end in {doubtful.location}, {AMBIGUITY}")

    def _convert_frames(
        self, entry: Entry, bounds: Bounds, video: Video, timing: Timing
    ) -> tuple[float, float]:
        if isinstance(video.location, StoreLocation):
            raise UserError(
                f"{entry.location}, counts frames, but a store has another frame rate than its"
                " videos. Set data to the original videos."
            )
        if video.path not in self._frame_times:
            with video.open() as reader:
                self._frame_times[video.path] = reader.read_frame_times()
        times = self._frame_times[video.path]
        # A table that counts from 1 may end one frame later.
        if bounds.start >= len(times) or bounds.end > len(times) + 1:
            raise UserError(
                f"{entry.location}, has the frames {bounds.start:.0f} to {bounds.end:.0f}, but"
                f" {video.path!r} has only {len(times)}. Correct the row."
            )
        end = times[int(bounds.end)] if bounds.end < len(times) else timing.duration
        return float(times[int(bounds.start)]), float(end)


def _list_durations(
    entry: Entry, playlist: Playlist | None, timings: Sequence[Timing | None]
) -> Sequence[float]:
    """Returns the duration of each file on the row's time axis. The last may be unknown, as 0."""
    if playlist and playlist.durations:
        return playlist.durations
    durations = [timing.duration if timing else 0.0 for timing in timings]
    if playlist and any(timings):
        for path, timing in zip(playlist.paths[:-1], timings, strict=False):
            if not timing:
                raise UserError(
                    f"The times in {entry.location}, depend on the duration of {path!r}, which is"
                    " missing or unreadable. Restore it."
                )
        total, tolerance = playlist.total_duration, 2 * _END_TOLERANCE_SECONDS * len(timings)
        if total and all(timings) and total > sum(durations) + tolerance:
            raise UserError(
                f"The observation in {entry.location}, lasts {total:g} s, but the files that it"
                f" names last {sum(durations):g} s. Export it as tabular events, which name all."
            )
    return durations


def _check_range(entry: Entry, video: Video, start: float, end: float, timing: Timing) -> None:
    tolerance = max(_END_TOLERANCE_SECONDS, 1 / timing.frame_rate)
    is_point = bool(entry.bounds and entry.bounds.is_point)
    latest_start = timing.duration + (_POINT_SECONDS / 4 if is_point else 0)
    if start >= latest_start or end > timing.duration + tolerance:
        raise UserError(
            f"{entry.location}, has the segment from {start:.10g} to {end:.10g} s, but"
            f" {video.path!r} lasts {timing.duration:.3f} s. Correct the row or, for frames or"
            " milliseconds, name the columns start_frame,end_frame or start_ms,end_ms."
        )
