"""An embeddings file in memory, which answers many queries."""

import functools
import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from data_pipelines.errors import ArgumentError
from data_pipelines.sources import PathLike, is_path
from temporal_jax.exploration import queries, recordings
from temporal_jax.exploration.arguments import check_count, check_seconds
from temporal_jax.exploration.moments import Match, Span
from temporal_jax.exploration.table import EmbeddingTable

if TYPE_CHECKING:
    from temporal_jax.model import Model


class EmbeddingIndex:
    """An embeddings file in memory. `load_index` returns one."""

    def __init__(self, table: EmbeddingTable, model: "PathLike | Model | None" = None) -> None:
        self.table = table
        self._load_model = functools.cache(lambda: queries.load_query_model(table, model))

    def search(
        self,
        query: PathLike,
        start: float | None = None,
        end: float | None = None,
        top_k: int = 10,
    ) -> list[dict[str, Any]]:
        """Finds the moments most like a given one, by the cosine of centered embeddings.

        No result overlaps the query or another result.

        Args:
            query: A video. If the file has rows for the time range, those are used. Otherwise the
                model encodes it.
            start, end: The time range, in seconds. The default is the whole video; with only
                `start`, it is one window.
            top_k: The maximum number of results.

        Returns:
            The list that `search --json` prints: `path`, `start`, `end` and `similarity`, best
            first. For a whole video, `start` and `end` are None.

        Raises:
            UserError: The query has to be encoded, and the model is missing or has other weights.
        """
        if not is_path(query):
            raise ArgumentError("query", f"query has type {type(query).__name__}. Expected a path.")
        check_count("top_k", top_k)
        table, path, bounds = self.table, os.fspath(query), self._resolve_bounds(start, end)
        index = table.find_recording(path)
        span = None if index is None else Span(index, *bounds)
        if span and len(table.moments.find_overlapping_rows(span)) == len(table.moments):
            raise ArgumentError(
                "start",
                f"The query overlaps every row of {table.file!r}, so there is nothing to find. Set"
                " start and end to one moment, among embeddings of windows.",
            )
        vectors = self._compute_query_vectors(path, span, *bounds)
        return list(map(self._describe_match, table.moments.find_matches(vectors, top_k, span)))

    def _resolve_bounds(self, start: float | None, end: float | None) -> tuple[float, float]:
        for parameter, seconds in (("start", start), ("end", end)):
            if seconds is not None:
                check_seconds(parameter, seconds)
        if end is None:
            end = start + self.table.window if start is not None and self.table.window else math.inf
        if end <= (start := start or 0.0):
            raise ArgumentError("end", f"end={end}. Expected a time after start={start}.")
        return float(start), float(end)

    def _compute_query_vectors(
        self, path: str, span: Span | None, start: float, end: float
    ) -> np.ndarray:
        table, moments = self.table, self.table.moments
        if span:
            if len(indices := queries.find_stored_rows(table, span)):
                return moments.vectors[indices]
            path = table.absolute_paths[span.recording_index]
            last_end = moments.end[moments.recording_indices == span.recording_index].max()
            if start >= last_end and not table.model:
                raise ArgumentError(
                    "start", f"start={start}, but the rows of {path!r} end at {last_end:.3f} s."
                )
        if not recordings.is_present(path):
            raise ArgumentError(
                "query",
                f"query={path!r} is not a video, and {table.file!r} has no rows for it. Give one"
                f" video, such as {table.paths[0]!r}.",
            )
        embeddings = queries.encode_query(table, self._load_model(), path, start, end)
        return moments.normalize_embeddings(embeddings)

    def _describe_match(self, match: Match) -> dict[str, Any]:
        index, start, end = self.table.moments.get_span(match.row_index)
        has_times = math.isfinite(end)
        return {
            "path": self.table.paths[index],
            "start": round(start, 6) if has_times else None,
            "end": round(end, 6) if has_times else None,
            "similarity": round(match.similarity, 6),
        }
