"""Random access to ArrayRecord files, on a disk or in a bucket."""

import collections
from collections.abc import Sequence

from array_record.python.array_record_module import ArrayRecordReader

from data_pipelines.decoding.base import translate_decode_errors
from data_pipelines.errors import UserError
from data_pipelines.file_io import is_remote

_RANDOM_ACCESS_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"
_REMOTE_BUFFER_BYTES = 1 << 18
_idle_readers: dict[str, collections.deque] = collections.defaultdict(
    lambda: collections.deque(maxlen=1)
)


def read_records(shard_path: str, indices: Sequence[int], path: str) -> list[bytes]:
    """Returns the records at `indices`. Errors name the video `path`. No local file stays open."""
    if is_remote(shard_path):
        return _read_remote(shard_path, indices)
    with translate_decode_errors(path, RuntimeError, IndexError, ValueError):
        reader = ArrayRecordReader(shard_path, _RANDOM_ACCESS_OPTIONS)
        try:
            return _read_indices(reader, indices)
        finally:
            reader.close()  # This raises if the file could not be opened.


def _read_remote(shard_path: str, indices: Sequence[int]) -> list[bytes]:
    """Opening takes several round trips, so readers are reused."""
    try:
        idle = _idle_readers[shard_path]
        try:
            reader = idle.pop()
        except IndexError:
            reader = ArrayRecordReader(
                shard_path, _RANDOM_ACCESS_OPTIONS, file_reader_buffer_size=_REMOTE_BUFFER_BYTES
            )
        records = _read_indices(reader, indices)
    except (RuntimeError, IndexError, ValueError) as error:
        # Not VideoDecodeError: the loader would resample, so an outage would change the data.
        raise UserError(
            f"Cannot read {shard_path!r} ({error}). Check the bucket, and run again."
        ) from error
    idle.append(reader)
    return records


def _read_indices(reader: ArrayRecordReader, indices: Sequence[int]) -> list[bytes]:
    records = []
    for index in indices:
        reader.seek(index)
        records.append(reader.read())
    return records
