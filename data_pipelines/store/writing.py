"""`prepare`: writes a store, a shard at a time, on all cores and on any number of machines."""

import itertools
import os
import sys
from collections.abc import Iterable, Mapping, Sequence

from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath
from tqdm.auto import tqdm

from data_pipelines import file_io, lock, metadata, parallel, records, tf_example
from data_pipelines.errors import ArgumentError, FileAccessError
from data_pipelines.sampling import StoreResolution
from data_pipelines.store import layout, reading, resuming, segment_index
from data_pipelines.store.encoding import EncodedVideo, Track, encode_videos
from data_pipelines.store.layout import FRAMES_PER_RECORD, RecordRange, Row, Shard, StoreMetadata
from data_pipelines.store.tfds_metadata import write_tfds_metadata
from data_pipelines.videos import Video, VideoDataset, has_segments, hash_listing

# A killed job loses at most one shard's work.
_MAX_SHARD_VIDEOS, _MAX_SHARD_BYTES = 256, 1 << 30


def write_store(
    dataset: VideoDataset,
    root: epath.Path,
    resolution: StoreResolution,
    source_arguments: tuple[str, str, int],
    job: int = 0,
    jobs: int = 1,
) -> int:
    """Writes every `jobs`-th shard of a store, starting at index `job`.

    Args:
        dataset: The videos. The recording of any segments is stored whole, and once.
        root: The store's directory. Finished shards are kept, and their unreadable videos retried.
        resolution: The resolution to store.
        source_arguments: The paths of the data and of its split lists, and the split's number.
        job: This job's index, from 0.
        jobs: The number of jobs that write the store.

    Returns:
        The number of shards that the store still lacks.

    Raises:
        ArgumentError: If `job` is out of range or already running, or `root` holds other data.
    """
    if not 0 <= job < jobs:
        raise ArgumentError("job", f"There is no job {job} of {jobs}. Set job from 0 to jobs - 1.")
    entries = (path for path in _iterate_lazily(root) if not path.name.startswith("."))
    metadata.check_output_directory(root / layout.METADATA_FILE, "store", entries, "out")
    recordings, segments, version = dataset, list[layout.SegmentRow](), layout.FORMAT_VERSION
    if has_segments(dataset.videos):
        recordings, segments = segment_index.separate_recordings(dataset)
        version = layout.SEGMENT_FORMAT_VERSION
    with lock.acquire_lock(root, f".job-{job}.lock", _create_busy_error(root)):
        stored = layout.read_store_metadata(root) if layout.is_store(root) else None
        listings = reading.read_finished_listings(root, stored) if stored else {}
        plan = {
            Shard(split, index, len(groups)): group
            for split, videos in recordings.splits.items()
            for groups in [_partition_videos(resuming.restore_sizes(split, videos, listings))]
            for index, group in enumerate(groups)
        }
        videos = [v._replace(name=f"{s.split}/{v.label}/{v.name}") for s in plan for v in plan[s]]
        rows = [
            Video("", f"{row.split}/{row.label}/{row.recording_name}", segment=row.segment)
            for row in segments
        ]
        shard_counts = {shard.split: shard.shard_count for shard in plan}
        frame_rate = next(
            (getattr(v.location, "frame_rate", None) for v in videos if v.location), None
        )
        requested = StoreMetadata(
            resolution,
            shard_counts,
            *source_arguments,
            hash_listing([*videos, *rows]),
            frame_rate,
            dataset.missing,
            version,
            segments,
        )
        with file_io.translate_os_errors("write in", root):
            if not layout.is_store(root):
                layout.write_store_metadata(root, requested)
            stored = stored or layout.read_store_metadata(root)  # Another job may have written it.
            resuming.check_metadata(root, stored, requested)
            (root / "index").mkdir(exist_ok=True)
        local_plan = dict(list(plan.items())[job::jobs])
        for shard in filter(listings.get, local_plan):
            resuming.check_content(root, plan[shard], listings[shard])
        if stored.format_version < layout.FORMAT_VERSION:  # Older readers would misread new rows.
            layout.write_store_metadata(root, requested)
        classes = sorted({video.label for video in videos if video.label is not None})
        shortest = segment_index.measure_shortest_segments(dataset.videos)
        if _write_shards(root, local_plan, listings, resolution, classes, shortest) or jobs > 1:
            listings = reading.read_finished_listings(root, requested)
        if len(listings) == len(plan):
            write_tfds_metadata(root, listings, classes)
        return len(plan) - len(listings)


def _iterate_lazily(directory: epath.Path) -> Iterable[epath.Path]:
    yield from directory.iterdir()


def _create_busy_error(root: epath.Path) -> ArgumentError:
    return ArgumentError(
        "out",
        f"Another job is writing the same shards of {str(root)!r}. Wait for it, or give concurrent"
        " jobs different values of job and the same value of jobs.",
    )


def _write_shards(
    root: epath.Path,
    plan: Mapping[Shard, Sequence[Video]],
    listings: Mapping[Shard, Sequence[Row]],
    resolution: StoreResolution,
    classes: Sequence[str],
    shortest_segments: Mapping[str, float],
) -> bool:
    """Stores the videos of `plan` that `listings` lack. Returns whether there were any."""
    pending = {
        shard: [
            v for i, v in enumerate(videos) if shard not in listings or listings[shard][i].error
        ]
        for shard, videos in plan.items()
    }
    total, pending_videos = sum(map(len, plan.values())), list(itertools.chain(*pending.values()))
    initial, interval = total - len(pending_videos), 0.2 if sys.stderr.isatty() else 10
    with (
        parallel.open_video_pool(pending_videos) as pool,
        tqdm(None, "Preparing", total, initial=initial, unit="video", mininterval=interval) as bar,
    ):
        for shard in filter(pending.get, plan):
            encoded: Iterable[EncodedVideo] = encode_videos(
                pending[shard], resolution, pool, shortest_segments
            )
            if shard in listings:
                encoded = [result for result in encoded if not result.error]
                bar.update(len(pending[shard]) - len(encoded))
            if encoded:
                _write_shard(root, shard, listings.get(shard, []), encoded, classes, bar)
    return bool(pending_videos)


def _partition_videos(videos: Sequence[Video]) -> list[list[Video]]:
    groups: list[list[Video]] = [[]]
    size = 0
    for video in videos:
        if len(groups[-1]) == _MAX_SHARD_VIDEOS or size > _MAX_SHARD_BYTES:
            groups.append([])
            size = 0
        groups[-1].append(video)
        size += video.size
    return groups


def _write_shard(
    root: epath.Path,
    shard: Shard,
    earlier_rows: Sequence[Row],
    encoded: Iterable[EncodedVideo],
    classes: Sequence[str],
    bar: tqdm,
) -> None:
    """Writes the records of `shard`, and then its listing.

    The records of `earlier_rows` keep their indices, so the earlier listing stays valid meanwhile.
    """
    rows, record_count = {row.name: row for row in earlier_rows}, layout.count_records(earlier_rows)
    class_indices, file = (
        {name: index for index, name in enumerate(classes)},
        str(shard.get_records_path(root)),
    )
    name = f".{shard.split}-{shard.shard_index:05}"
    with (
        file_io.translate_os_errors("write", file),
        file_io.stage_locally(root) as directory,
        # Jobs that disagree on the job count may select the same shard.
        lock.acquire_lock(epath.Path(directory), f"{name}.lock", _create_busy_error(root)),
    ):
        partial = directory / f"{name}.partial"
        writer = ArrayRecordWriter(str(partial), "group_size:1,uncompressed")
        try:
            for index in range(record_count):
                writer.write(records.read_records(file, [index], file)[0])
            for result in encoded:
                rows[result.video.name] = _create_row(result, record_count)
                for track in result.tracks:
                    label = class_indices.get(result.video.label or "", -1)
                    for record in _serialize_track(result.video.name, label, track):
                        writer.write(record)
                        record_count += 1
                bar.update()
            writer.close()
        except RuntimeError as error:
            raise FileAccessError(
                f"Cannot write {str(partial)!r} ({error}). Free disk space, and run again."
            ) from error
        with partial.open("rb") as stream:
            os.fsync(stream.fileno())
        file_io.upload_staged(partial.replace(directory / os.path.basename(file)), file)
    layout.write_listing(root, shard, rows.values())


def _create_row(encoded: EncodedVideo, record_index: int) -> Row:
    video, ranges = encoded.video, []
    for track in encoded.tracks:
        ranges.append(RecordRange(record_index, len(track.packets), track.frame_rate))
        record_index += ranges[-1].record_count
    identity = video.name, video.label, video.size, video.digest, video.fingerprint
    return Row(*identity, ranges, encoded.error)


def _serialize_track(name: str, label: int, track: Track) -> Iterable[bytes]:
    for start in range(0, len(track.packets), FRAMES_PER_RECORD):
        yield tf_example.serialize_example(
            {
                "name": [os.fsencode(name)],
                "label": [label],
                "start": [start],
                "rate": [float(track.frame_rate)],
                "packets": track.packets[start : start + FRAMES_PER_RECORD],
            }
        )
