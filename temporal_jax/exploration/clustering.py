"""Groups rows by k-means, smooths the groups over time, and merges them into segments."""

import math
import warnings

import numpy as np
import threadpoolctl
from jaxtyping import Float, Int

from data_pipelines.errors import ArgumentError
from temporal_jax.exploration.arguments import check_count, check_seconds
from temporal_jax.exploration.moments import Moments, from_positions
from temporal_jax.exploration.table import EmbeddingTable
from temporal_jax.storage.segment_table import SegmentRow

# A person names each cluster, and has to tell their colors apart.
_MAX_DEFAULT_CLUSTER_COUNT = 20
_SAMPLE_SIZE, _MIN_SAMPLES_PER_CLUSTER = 30_000, 40
_ROWS_PER_CHUNK = 1 << 14


def assign_clusters(
    table: EmbeddingTable, cluster_count: int | None = None, smoothing: float | None = None
) -> Int[np.ndarray, " rows"]:
    """Returns each row's cluster index. The clusters are in order of descending size.

    Args:
        table: The rows.
        cluster_count: The number of centroids. Smoothing may leave some without rows.
        smoothing: The seconds over which the distances of windows to centroids are averaged.
    """
    moments = table.moments
    if cluster_count is None:
        cluster_count = min(math.ceil(math.sqrt(len(moments) / 2)), _MAX_DEFAULT_CLUSTER_COUNT)
    check_count("clusters", cluster_count)
    if cluster_count > len(moments):
        raise ArgumentError(
            "clusters",
            f"clusters={cluster_count}, but {table.file!r} has only {len(moments)} rows.",
        )
    radius = _get_smoothing_radius(table, smoothing)
    indices = _find_nearest_centroids(
        moments, _fit_centroids(moments.vectors, cluster_count), radius
    )
    ranks = np.argsort(np.argsort(-np.bincount(indices), stable=True))
    return ranks[indices]


def get_cluster_names(cluster_indices: Int[np.ndarray, " rows"]) -> list[str]:
    count = int(cluster_indices.max()) + 1
    return [f"cluster_{number:0{len(str(count))}}" for number in range(1, count + 1)]


def merge_segments(
    table: EmbeddingTable, cluster_indices: Int[np.ndarray, " rows"]
) -> list[SegmentRow]:
    """Returns segments that do not overlap. Adjacent rows of one cluster become one segment."""
    names, (start, end) = get_cluster_names(cluster_indices), table.moments.partition_time()
    start, end, clusters = (column[start < end] for column in (start, end, cluster_indices))
    is_boundary = (start[1:] != end[:-1]) | (clusters[1:] != clusters[:-1])
    is_first, is_last = np.r_[True, is_boundary], np.r_[is_boundary, True]
    columns = *from_positions(start[is_first]), from_positions(end[is_last])[1], clusters[is_first]
    return [
        SegmentRow(table.paths[index], first, last, names[cluster])
        for index, first, last, cluster in zip(*(c.tolist() for c in columns), strict=True)
    ]


def sample_rows(row_count: int, sample_size: int) -> Int[np.ndarray, " n"]:
    """Returns ascending random indices, which are the same in every call."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:sample_size])


def _get_smoothing_radius(table: EmbeddingTable, smoothing: float | None) -> int:
    """Returns the number of windows on each side that take part in an average."""
    if smoothing is not None:
        check_seconds("smoothing", smoothing)
    if not (table.window and table.hop):
        return 0
    seconds = max(table.window, 2 * table.hop) if smoothing is None else smoothing
    return min(math.floor(seconds / 2 / table.hop + 1e-6), len(table.moments))


def _fit_centroids(vectors: Float[np.ndarray, "rows d"], count: int) -> Float[np.ndarray, "k d"]:
    from sklearn import cluster, exceptions  # scikit-learn is slow to import.

    sample = vectors[sample_rows(len(vectors), max(_SAMPLE_SIZE, _MIN_SAMPLES_PER_CLUSTER * count))]
    kmeans = cluster.KMeans(count, n_init=3, max_iter=100, random_state=0, copy_x=False)
    # Several threads would add their partial sums in an unpredictable order.
    with threadpoolctl.threadpool_limits(1), warnings.catch_warnings():
        # Identical rows give fewer clusters, which callers handle.
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        return kmeans.fit(sample).cluster_centers_


def _find_nearest_centroids(moments: Moments, centroids: np.ndarray, radius: int) -> np.ndarray:
    """Sums squared distances over `radius` rows on each side, but never across a gap in time."""
    indices = np.arange(len(moments))
    has_gap = moments.start_positions[1:] > moments.end_positions[:-1]
    run_indices = np.r_[0, has_gap.cumsum()]
    firsts = np.maximum(indices - radius, run_indices.searchsorted(run_indices))
    stops = np.minimum(indices + radius + 1, run_indices.searchsorted(run_indices, "right"))
    nearest, half_norms = np.empty(len(moments), int), np.square(centroids).sum(1) / 2
    for chunk_start in range(0, len(moments), _ROWS_PER_CHUNK):
        chunk = slice(chunk_start, chunk_start + _ROWS_PER_CHUNK)
        first, stop = firsts[chunk], stops[chunk]
        scores = moments.vectors[first[0] : stop[-1]] @ centroids.T - half_norms
        sums = np.cumulative_sum(scores, axis=0, dtype=float, include_initial=True)
        nearest[chunk] = (sums[stop - first[0]] - sums[first - first[0]]).argmax(1)
    return nearest
