"""Lists a store's videos, and decodes their frames."""

import collections
import dataclasses
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import av
import numpy as np
from etils.epath import Path
from jaxtyping import Int

from data_pipelines import records, tf_example
from data_pipelines.decoding.base import ConstantRateReader, Frame, translate_decode_errors
from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.store import codec, layout, segment_index
from data_pipelines.store.layout import RecordRange
from data_pipelines.videos import Video, VideoDataset

_THREAD_COUNT = 16


class StoreLocation(NamedTuple):
    """The location of a video in a shard, or the `error` that kept it from being stored."""

    shard_path: str
    record_range: RecordRange | None
    error: str | None = None

    def open(self, path: str) -> ConstantRateReader:
        if self.record_range is None:
            raise VideoDecodeError(path, self.error or "")
        return _StoreReader(path, self.shard_path, self.record_range)


class _StoreReader(ConstantRateReader):
    def __init__(self, path: str, shard_path: str, record_range: RecordRange) -> None:
        super().__init__(record_range.frame_count, record_range.frame_rate)
        self._path, self._shard_path = path, shard_path
        self._first_record_index = record_range.first_record_index

    def _read_frames(
        self, indices: Int[np.ndarray, " n"], short_side: int | None
    ) -> Iterator[Frame]:
        record_indices, offsets = np.divmod(indices, layout.FRAMES_PER_RECORD)
        required = np.unique(record_indices)
        shard_indices = (self._first_record_index + required).tolist()
        serialized = records.read_records(self._shard_path, shard_indices, self._path)
        with translate_decode_errors(self._path, av.FFmpegError):
            for index, record in zip(required, serialized, strict=True):
                packets = tf_example.parse_example(record)["packets"]
                yield from codec.decode_packets(
                    packets, offsets[record_indices == index], short_side
                )


def open_store(root: Path) -> VideoDataset:
    """Lists a finished store from its index, without opening a shard."""
    metadata = layout.read_store_metadata(root)
    listings, shard_count = read_finished_listings(root, metadata), len(metadata.list_shards())
    if len(listings) < shard_count:
        raise UserError(
            f"The store {str(root)!r} has only {len(listings)} of its {shard_count} shards. Run"
            " prepare again with the same arguments to finish it."
        )
    splits: dict[str, list[Video]] = collections.defaultdict(list)
    for shard, rows in listings.items():
        shard_path, directory = str(shard.get_records_path(root)), str(root / shard.split)
        splits[shard.split] += [_create_video(row, shard_path, directory) for row in rows]
    dataset = VideoDataset.from_splits(splits)
    if metadata.segments:
        dataset = segment_index.restore_segments(dataset, metadata.segments)
    return dataclasses.replace(dataset, resolution=metadata.resolution, missing=metadata.missing)


def read_finished_listings(
    root: Path, metadata: layout.StoreMetadata
) -> dict[layout.Shard, list[layout.Row]]:
    def read_if_finished(shard: layout.Shard) -> list[layout.Row]:
        return layout.read_listing(root, shard) if shard.is_finished(root) else []

    shards = metadata.list_shards()
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:  # In a bucket, each file is a round trip.
        listings = pool.map(read_if_finished, shards)
        return {shard: rows for shard, rows in zip(shards, listings, strict=True) if rows}


def _create_video(row: layout.Row, shard_path: str, directory: str) -> Video:
    locations = [StoreLocation(shard_path, r) for r in row.ranges] or [
        StoreLocation(shard_path, None, row.error)
    ]
    path, fingerprint = f"{directory}/{row.name.lstrip('/')}", b"" if row.error else row.fingerprint
    main, regular = locations[0], locations[1] if locations[1:] else None
    return Video(path, row.name, row.label, row.size, main, row.digest, fingerprint, regular)
