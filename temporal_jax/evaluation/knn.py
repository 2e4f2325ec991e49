"""Nearest-neighbor search, and the k-NN and retrieval scores."""

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

_VOTING_NEIGHBOR_COUNT = 20
_TEMPERATURE = 0.07
_RECALL_RANKS = (1, 5, 10, 20, 50)


def find_neighbors(
    gallery: Float[np.ndarray, "n d"],
    queries: Float[np.ndarray, "m d"],
    neighbor_count: int,
) -> tuple[Float[np.ndarray, "m k"], Int[np.ndarray, "m k"]]:
    """Returns the cosine distances and indices of up to `neighbor_count` nearest neighbors."""
    from sklearn import neighbors, preprocessing  # scikit-learn is slow to import.

    # Features after a ReLU share a large mean, which would dominate their cosine similarity.
    mean = gallery.mean(0, float).astype(gallery.dtype)
    gallery, queries = (preprocessing.normalize(x - mean, copy=False) for x in (gallery, queries))
    # Unlike the cosine search, the Euclidean one never holds the matrix of all distances.
    index = neighbors.NearestNeighbors(
        n_neighbors=min(neighbor_count, len(gallery)), algorithm="brute"
    )
    distances, indices = index.fit(gallery).kneighbors(queries)
    return np.square(distances) / 2, indices


def score_neighbors(
    gallery: Float[np.ndarray, "n d"],
    gallery_labels: Shaped[np.ndarray, " n"],
    queries: Float[np.ndarray, "m d"],
    query_labels: Shaped[np.ndarray, " m"],
) -> dict[str, Bool[np.ndarray, " m"]]:
    """Returns whether each query is correct under a weighted vote, and under each recall rank."""
    distances, indices = find_neighbors(gallery, queries, max(_RECALL_RANKS))
    classes, class_indices = np.unique(gallery_labels, return_inverse=True)
    votes = np.zeros((len(queries), len(classes)))
    voters = slice(_VOTING_NEIGHBOR_COUNT)
    positions = np.arange(len(queries))[:, None], class_indices[indices[:, voters]]
    np.add.at(votes, positions, np.exp(-distances[:, voters] / _TEMPERATURE))
    is_match = gallery_labels[indices] == query_labels[:, None]
    recalls = {f"recall_at_{rank}": is_match[:, :rank].any(1) for rank in _RECALL_RANKS}
    return {"knn_top1": classes[votes.argmax(1)] == query_labels} | recalls
