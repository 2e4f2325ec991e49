"""The files that let TFDS open a store."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from etils import epath

from data_pipelines import file_io
from data_pipelines.store import layout
from data_pipelines.store.layout import Row, Shard


def write_tfds_metadata(
    root: epath.Path, listings: Mapping[Shard, Sequence[Row]], classes: Sequence[str]
) -> None:
    """Writes what `tfds.builder_from_directory` reads. Several jobs may do so at once."""
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        {
            "name": tfds.features.Text(),
            # TFDS stores one class name per line.
            "label": tfds.features.ClassLabel(names=[_escape_class_name(name) for name in classes]),
            "start": np.int64,
            "rate": np.float32,
            "packets": tfds.features.Sequence(tfds.features.Tensor(shape=(), dtype=np.str_)),
        }
    )
    splits = [
        {
            "name": split,
            "shardLengths": [str(layout.count_records(listings[shard])) for shard in shards],
            "numBytes": str(sum(shard.get_records_path(root).stat().length for shard in shards)),
        }
        for split in dict.fromkeys(shard.split for shard in listings)
        for shards in [[shard for shard in listings if shard.split == split]]
    ]
    with tempfile.TemporaryDirectory() as directory:
        features.save_config(directory)
        for file in Path(directory).iterdir():
            file_io.write_bytes_atomically(root / file.name, file.read_bytes())
    info = {"name": layout.NAME, "version": "1.0.0", "fileFormat": "array_record", "splits": splits}
    layout.write_json(root / "dataset_info.json", info)


def _escape_class_name(name: str) -> str:
    return name if name.isprintable() and name == name.strip() else json.dumps(name)
