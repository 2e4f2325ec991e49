"""Finds copies among videos, by their digests and fingerprints."""

from collections.abc import Sequence

from data_pipelines.identity.candidates import find_candidates
from data_pipelines.identity.comparison import compare_signatures
from data_pipelines.identity.fingerprint import decode_fingerprint
from data_pipelines.identity.spans import find_overlaps, locate_spans
from data_pipelines.videos import Video, has_segments


def find_copies(queries: Sequence[Video], references: Sequence[Video]) -> dict[int, int]:
    """Maps the index of each query that has a copy among `references` to the index of one.

    Among segments, any overlap within a recording and its copies counts.
    """
    if not references or not queries:
        return {}
    if has_segments(queries) or has_segments(references):
        return find_overlaps(queries, references)
    left, right = _index_by_content(queries), _index_by_content(references)
    matches = {key: right[key] for key in left if key in right}
    unmatched = [key for key in left if isinstance(key, bytes) and key not in matches]
    fingerprints = [key for key in right if isinstance(key, bytes)]
    for i, j, offset in find_candidates(unmatched, fingerprints):
        if unmatched[i] not in matches and _is_copy(fingerprints[j], unmatched[i], offset):
            matches[unmatched[i]] = right[fingerprints[j]]
    return {  # A match of the digest comes last, and so prevails.
        index: matches[key]
        for index, video in enumerate(queries)
        for key in _list_keys(video)
        if key in matches
    }


def group_copies(videos: Sequence[Video]) -> list[int]:
    """Returns, for each video, the lowest index among the videos that copies connect it to.

    Segments are copies only if they are the same range of the same source video.
    """
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    if has_segments(videos):
        firsts: dict[tuple[int, float, float], int] = {}
        keys = ((s.group, round(s.start, 1), round(s.end, 1)) for s in locate_spans(videos))
        return [firsts.setdefault(key, index) for index, key in enumerate(keys)]
    first_indices, groups = _index_by_content(videos), DisjointSet(range(len(videos)))
    for index, video in enumerate(videos):
        for key in _list_keys(video):
            groups.merge(index, first_indices[key])
    fingerprints = [key for key in first_indices if isinstance(key, bytes)]
    for i, j, offset in find_candidates(fingerprints, fingerprints):
        pair = first_indices[fingerprints[i]], first_indices[fingerprints[j]]
        if not groups.connected(*pair) and _is_copy(fingerprints[j], fingerprints[i], offset):
            groups.merge(*pair)
    lowest_indices: dict[int, int] = {}
    return [lowest_indices.setdefault(groups[index], index) for index in range(len(videos))]


def _list_keys(video: Video) -> list[str | bytes]:
    """Videos that share a key are identical, so only one of them needs comparing."""
    return [key for key in (video.fingerprint, video.digest) if key]


def _index_by_content(videos: Sequence[Video]) -> dict[str | bytes, int]:
    first_indices: dict[str | bytes, int] = {}
    for index, video in enumerate(videos):
        for key in _list_keys(video):
            first_indices.setdefault(key, index)
    return first_indices


def _is_copy(first: bytes, second: bytes, offset: int) -> bool:
    comparison = compare_signatures(decode_fingerprint(first), decode_fingerprint(second), offset)
    return comparison is not None and comparison.is_copy
