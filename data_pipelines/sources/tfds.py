"""Prepared TFDS video data sets. TFDS needs TensorFlow for these, so this reads their files."""

import collections
import concurrent.futures
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from data_pipelines import records, tf_example
from data_pipelines.decoding.images import EncodedImagesReader
from data_pipelines.errors import ArgumentError, UserError, VideoDecodeError
from data_pipelines.videos import SPLIT_NAMES, Video, VideoDataset

_INFO_FILE = "dataset_info.json"


class Record(NamedTuple):
    """A video that is one record, with an image for each frame under `key`."""

    shard_path: str
    record_index: int
    key: str
    frame_rate: float

    def open(self, path: str) -> EncodedImagesReader:
        (record,) = records.read_records(self.shard_path, [self.record_index], path)
        if not (images := tf_example.parse_example(record).get(self.key)):
            raise VideoDecodeError(path, "it has no frames")
        return EncodedImagesReader(path, len(images), self.frame_rate, images.__getitem__)


def find_dataset(root: Path) -> Path | None:
    """Returns the one data set in `root`, or in its config and version directories."""
    patterns = (_INFO_FILE, f"*.*.*/{_INFO_FILE}", f"*/*.*.*/{_INFO_FILE}")
    candidates = [file.parent for pattern in patterns for file in sorted(root.glob(pattern))]
    candidates = [directory for directory in candidates if (directory / "features.json").exists()]
    if len(candidates) > 1:
        pair = f"{str(candidates[0])!r} and {str(candidates[1])!r}"
        raise ArgumentError(
            "data", f"{str(root)!r} holds the TFDS data sets {pair}. Set data to one of them."
        )
    return candidates[0] if candidates else None


def open_tfds(directory: Path, frame_rate: float) -> VideoDataset:
    """Lists the videos. Their labels are inside their records, so this reads every one."""
    try:
        info = json.loads((directory / _INFO_FILE).read_bytes())
        if info.get("fileFormat") != "array_record":
            raise UserError(
                f"The TFDS data set {str(directory)!r} is not in ArrayRecord form. Build it with"
                " `tfds build --file_format=array_record`."
            )
        schema = json.loads((directory / "features.json").read_bytes())
        features = schema["featuresDict"]["features"]
        lengths = {s["name"]: list(map(int, s["shardLengths"])) for s in info["splits"]}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"The TFDS metadata in {str(directory)!r} is damaged. Build it again."
        ) from error
    key = next((key for key in sorted(features) if _is_video(features[key])), None)
    if key is None:
        raise UserError(f"The TFDS data set {str(directory)!r} has no video. Give one that has.")
    label_key = next((k for k in ("label", *features) if "classLabel" in features.get(k, ())), None)
    names_file = directory / f"{label_key}.labels.txt"
    classes = dict(enumerate(names_file.read_text().splitlines() if names_file.exists() else ()))

    def read_listing(split: str, shard_index: int, record_index: int) -> tuple[str, Video]:
        suffix = f"array_record-{shard_index:05}-of-{len(lengths[split]):05}"
        shard_path = f"{directory}/{info['name']}-{split}.{suffix}"
        record = Record(shard_path, record_index, key, frame_rate)
        name = f"{shard_index:05}-{record_index:06}"
        path = str(directory / split / name)
        try:
            (raw,) = records.read_records(shard_path, [record_index], path)
        except VideoDecodeError as error:
            raise UserError(
                f"{shard_path!r} is damaged: {error.reason}. Build it again."
            ) from error
        example = tf_example.parse_example(raw)
        class_index = (example.get(label_key or "") or [-1])[0]
        images = b"".join(example.get(key, ()))
        label = classes.get(class_index, str(class_index)) if class_index >= 0 else None
        digest = hashlib.sha256(images).hexdigest()[:32]
        return SPLIT_NAMES[split], Video(path, name, label, len(images), record, digest)

    locations = [
        (split, i, n)
        for split, counts in lengths.items()
        if split in SPLIT_NAMES
        for i, count in enumerate(counts)
        for n in range(count)
    ]
    if not locations:
        raise UserError(
            f"{str(directory)!r} has no train, validation or test split. Give one that has."
        )
    splits = collections.defaultdict(list)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        listed = pool.map(lambda location: read_listing(*location), locations)
        for split, video in tqdm(listed, "Listing", len(locations), leave=False, disable=None):
            splits[split].append(video)
    return VideoDataset.from_splits(splits)


def _is_video(feature: dict[str, Any]) -> bool:
    video = feature.get("pythonClassName", "").endswith(".Video")
    return video or "image" in feature.get("sequence", {}).get("feature", {})
