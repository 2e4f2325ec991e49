"""A store's files and their serializers. `docs/reference/formats.md` gives the format."""

import base64
import dataclasses
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from etils.epath import Path

from data_pipelines import file_io, metadata
from data_pipelines.errors import UserError
from data_pipelines.sampling import StoreResolution

FORMAT_VERSION = 2
# Only a store of segments has this format, so that earlier releases read all others.
SEGMENT_FORMAT_VERSION = 3
FRAMES_PER_RECORD = 64
NAME = "temporal_jax_store"
METADATA_FILE = "store.json"


class Shard(NamedTuple):
    """One of a split's `shard_count` files."""

    split: str
    shard_index: int
    shard_count: int

    def get_records_path(self, root: Path) -> Path:
        suffix = f"{self.shard_index:05}-of-{self.shard_count:05}"
        return root / f"{NAME}-{self.split}.array_record-{suffix}"

    def get_listing_path(self, root: Path) -> Path:
        """The listing is written last, so it marks the shard as finished."""
        return root / "index" / f"{self.split}-{self.shard_index:05}.json"

    def is_finished(self, root: Path) -> bool:
        return self.get_listing_path(root).exists() and self.get_records_path(root).exists()


class RecordRange(NamedTuple):
    """Consecutive records that hold a video's frames at one frame rate."""

    first_record_index: int
    frame_count: int
    frame_rate: float

    @property
    def record_count(self) -> int:
        return -(-self.frame_count // FRAMES_PER_RECORD)


class Row(NamedTuple):
    """One video of a shard's listing. The fields up to `fingerprint` are those of `Video`.

    Attributes:
        ranges: The main track, and for a short video a second one at the store's frame rate.
        error: Why the video is unreadable and has no `ranges`.
    """

    name: str
    label: str | None
    size: int
    digest: str
    fingerprint: bytes | None
    ranges: list[RecordRange]
    error: str


class SegmentRow(NamedTuple):
    """One video of a data set that has segments, with the split and name of its stored `Row`."""

    split: str
    recording_split: str
    recording_name: str
    label: str | None
    segment: tuple[float, float] | None


@dataclasses.dataclass(frozen=True)
class StoreMetadata:
    """The content of `store.json`.

    Attributes:
        resolution: The frame rate and size of the stored videos.
        shard_counts: The number of shards in each split.
        data, splits, split: The arguments that selected the videos, for messages.
        listing_digest: Identifies the videos' names, sizes, ranges, labels and splits.
        frame_rate: That of the videos that are images; None if there are none, and in format 1.
        missing: The listed videos that did not exist, by split.
        segments: If there are any, the data set's videos. The shards then hold their recordings.
    """

    resolution: StoreResolution
    shard_counts: dict[str, int]
    data: str
    splits: str
    split: int
    listing_digest: str
    frame_rate: float | None
    missing: dict[str, list[str]]
    format_version: int = FORMAT_VERSION
    segments: Sequence[SegmentRow] = ()

    def list_shards(self) -> list[Shard]:
        return [Shard(s, i, count) for s, count in self.shard_counts.items() for i in range(count)]


def is_store(root: Path) -> bool:
    return root.is_dir() and (root / METADATA_FILE).exists()


def write_store_metadata(root: Path, store: StoreMetadata) -> None:
    stored = {
        "format_version": store.format_version,
        "detail": {
            "fps": store.resolution.fps,
            "short_side": store.resolution.short_side,
            "min_frames": store.resolution.min_frames,
        },
        "shards": store.shard_counts,
        "data": store.data,
        "splits": store.splits,
        "split": store.split,
        "fingerprint": store.listing_digest,
        "frame_rate": store.frame_rate,
        "missing": store.missing,
    }
    if store.segments:
        stored["segments"] = list(map(_serialize_segment, store.segments))
    write_json(root / METADATA_FILE, stored)


def read_store_metadata(root: Path) -> StoreMetadata:
    file = root / METADATA_FILE
    stored = metadata.read_metadata(file, "store", SEGMENT_FORMAT_VERSION)
    try:
        return StoreMetadata(
            StoreResolution(
                *(stored["detail"][key] for key in ("fps", "short_side", "min_frames"))
            ),
            shard_counts=stored["shards"],
            data=stored["data"],
            splits=stored["splits"],
            split=stored["split"],
            listing_digest=stored["fingerprint"],
            frame_rate=stored.get("frame_rate"),
            missing=stored.get("missing", {}),
            format_version=stored["format_version"],
            segments=list(map(_parse_segment, stored.get("segments", ()))),
        )
    except (KeyError, TypeError) as error:
        raise UserError(f"{str(file)!r} does not describe a store. Restore or move it.") from error


def write_listing(root: Path, shard: Shard, rows: Iterable[Row]) -> None:
    write_json(shard.get_listing_path(root), list(map(_serialize_row, rows)))


def read_listing(root: Path, shard: Shard) -> list[Row]:
    file = shard.get_listing_path(root)
    try:
        with file_io.translate_os_errors("read", file):
            return list(map(_parse_row, json.loads(file.read_bytes())))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{str(file)!r} is damaged. Remove it, and prepare the store again."
        ) from error


def count_records(rows: Iterable[Row]) -> int:
    """Returns the number of records that `rows` refer to."""
    return sum(records.record_count for row in rows for records in row.ranges)


def write_json(file: Path, value: Any) -> None:
    file_io.write_text_atomically(file, json.dumps(value) + "\n")


def _serialize_row(row: Row) -> dict[str, Any]:
    stored: dict = {"name": row.name, "label": row.label, "size": row.size, "digest": row.digest}
    if row.error:
        return stored | {"error": row.error}
    main, *regular = (
        {"first": r.first_record_index, "frames": r.frame_count, "rate": r.frame_rate}
        for r in row.ranges
    )
    stored |= main | ({"regular": regular[0]} if regular else {})
    if row.fingerprint:
        stored["fingerprint"] = base64.b64encode(row.fingerprint).decode()
    return stored


def _parse_row(stored: dict[str, Any]) -> Row:
    tracks = [] if "error" in stored else filter(None, [stored, stored.get("regular")])
    return Row(
        name=stored["name"],
        label=stored["label"],
        size=stored["size"],
        digest=stored["digest"],
        fingerprint=base64.b64decode(stored["fingerprint"]) if "fingerprint" in stored else None,
        ranges=[RecordRange(track["first"], track["frames"], track["rate"]) for track in tracks],
        error=stored.get("error", ""),
    )


def _serialize_segment(row: SegmentRow) -> dict[str, Any]:
    recording = {"split": row.recording_split, "name": row.recording_name}
    bounds = {"start": row.segment[0], "end": row.segment[1]} if row.segment else {}
    return {"split": row.split, "recording": recording, "label": row.label} | bounds


def _parse_segment(stored: dict[str, Any]) -> SegmentRow:
    recording = stored["recording"]
    segment = (stored["start"], stored["end"]) if "start" in stored else None
    return SegmentRow(
        stored["split"], recording["split"], recording["name"], stored["label"], segment
    )
