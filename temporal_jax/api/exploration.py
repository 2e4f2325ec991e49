"""The functions that search, cluster and display an embeddings file."""

from typing import TYPE_CHECKING, Any

from data_pipelines.sources import PathLike
from temporal_jax.exploration import clustering
from temporal_jax.exploration.index import EmbeddingIndex
from temporal_jax.exploration.table import EmbeddingTable, read_embedding_table
from temporal_jax.storage import output_files
from temporal_jax.storage.segment_table import SegmentRow, write_segment_table

if TYPE_CHECKING:
    from temporal_jax.model import Model


def load_index(embeddings: PathLike, *, model: "PathLike | Model | None" = None) -> EmbeddingIndex:
    """Reads an embeddings file once, for many calls of `search`, `cluster` or `explore`.

    Args:
        embeddings: An `.npz` file that `embed` wrote.
        model: Encodes the queries that have no rows in the file. The default is the model that the
            file records. It is opened on first use, and must have the same weights.
    """
    return EmbeddingIndex(read_embedding_table(embeddings), model)


def search(
    embeddings: PathLike | EmbeddingIndex,
    query: PathLike,
    *,
    start: float | None = None,
    end: float | None = None,
    top_k: int = 10,
    model: "PathLike | Model | None" = None,
) -> list[dict[str, Any]]:
    """Finds the moments most like a given one. None overlaps the query or another result.

    Args:
        embeddings: An `.npz` file that `embed` wrote, or the result of `load_index`.
        query, start, end, top_k: As for `EmbeddingIndex.search`.
        model: As for `load_index`.

    Returns:
        The list that `search --json` prints.
    """
    if not isinstance(embeddings, EmbeddingIndex) or model is not None:
        embeddings = EmbeddingIndex(_get_table(embeddings), model)
    return embeddings.search(query, start, end, top_k)


def cluster(
    embeddings: PathLike | EmbeddingIndex,
    *,
    out: PathLike | None = None,
    clusters: int | None = None,
    smoothing: float | None = None,
    overwrite: bool = False,
) -> list[SegmentRow]:
    """Groups similar moments by k-means, and merges consecutive ones into segments.

    Args:
        embeddings: As for `search`.
        out: A `.csv` file for the segment table.
        clusters: The number of clusters. The default is `sqrt(rows / 2)`, and at most 20.
        smoothing: The seconds over which windows are averaged; 0 disables that. The default is one
            window, and at least two hops.
        overwrite: Replaces a table that has other content.

    Returns:
        Segments that do not overlap, labeled by cluster. A whole video ends at infinity.
    """
    file = None if out is None else output_files.resolve_output_file(out, [".csv"])
    table = _get_table(embeddings)
    rows = clustering.merge_segments(table, clustering.assign_clusters(table, clusters, smoothing))
    if file:
        # The working directory may have changed since an index was loaded.
        paths = dict(zip(table.paths, table.absolute_paths, strict=True))
        write_segment_table(file, (row._replace(path=paths[row.path]) for row in rows), overwrite)
    return rows


def explore(
    embeddings: PathLike | EmbeddingIndex,
    *,
    out: PathLike,
    labels: PathLike | None = None,
    clusters: int | None = None,
    smoothing: float | None = None,
    frame_rate: float | None = None,
    overwrite: bool = False,
) -> str:
    """Writes a page that plays, compares and labels moments, with no server or network.

    Args:
        embeddings: As for `search`.
        out: The directory of the page and of small copies of the videos, which later calls reuse.
        labels: A segment table to show. The default is any labels in `embeddings`.
        clusters, smoothing: As for `cluster`.
        frame_rate: That of image sequences. The default is the model's `data.frame_rate`.
        overwrite: Replaces an `index.html` that another program wrote.

    Returns:
        The path of the page.
    """
    from temporal_jax.reports.explorer import builder  # Only this function needs Jinja.

    file = builder.resolve_page_file(out, overwrite)
    builder.write_explorer(_get_table(embeddings), file, labels, clusters, smoothing, frame_rate)
    return str(file)


def _get_table(embeddings: PathLike | EmbeddingIndex) -> EmbeddingTable:
    if isinstance(embeddings, EmbeddingIndex):
        return embeddings.table
    return read_embedding_table(embeddings)
