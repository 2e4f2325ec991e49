import dataclasses
import json
import shutil

import cv2
import numpy as np
import pytest
import tensorflow_datasets as tfds

import temporal_jax
from data_pipelines import sources
from data_pipelines.errors import UserError
from data_pipelines.sources import duplicates
from temporal_jax.evaluation import splits
from tests.data_pipelines.files import draw_numbered_frame, read_frame_indices


class Clips(tfds.core.GeneratorBasedBuilder):
    """Laid out as `ucf101` is. TFDS's `Video` is a `Sequence` of images that needs TensorFlow."""

    VERSION = tfds.core.Version("2.0.0")

    def _info(self):
        frames = tfds.features.Sequence(tfds.features.Image(shape=(48, 64, 3)))
        features = {"video": frames, "label": tfds.features.ClassLabel(names=["cat", "dog"])}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(0, 4), "test": self._generate_examples(3, 5)}

    def _generate_examples(self, start, end):
        for index in range(start, end):
            images = [
                cv2.imencode(".png", draw_numbered_frame(10 * index + i))[1] for i in range(6)
            ]
            yield index, {"video": [image.tobytes() for image in images], "label": index % 2}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    root = tmp_path_factory.mktemp("tfds")
    config = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    Clips(data_dir=root, file_format="array_record").download_and_prepare(download_config=config)
    return root / "clips"


@pytest.mark.parametrize("declared_as_video", [False, True])
def test_tfds_data_set_is_listed(prepared, tmp_path, declared_as_video):
    root = shutil.copytree(prepared, tmp_path / "clips")
    if declared_as_video:
        features = json.loads((file := root / "2.0.0" / "features.json").read_text())
        name = "tensorflow_datasets.core.features.video_feature.Video"
        features["featuresDict"]["features"]["video"] = {"pythonClassName": name, "jsonFeature": {}}
        file.write_text(json.dumps(features))
    dataset, labels = sources.open_dataset(root, frame_rate=10), {}
    for video in dataset.train:
        with video.open() as reader:
            labels[tuple(read_frame_indices(reader.read_frames(np.array([0, 0.5]), 24)))] = (
                video.label
            )
    assert labels == {(0, 5): "cat", (10, 15): "dog", (20, 25): "cat"}
    assert len(dataset.test) == 2 and len(dataset.leaks) == 1


def test_tfrecord_format_is_rejected(prepared, tmp_path):
    info = shutil.copytree(prepared / "2.0.0", tmp_path / "clips") / "dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    with pytest.raises(UserError, match="--file_format=array_record"):
        sources.open_dataset(info.parent)


@pytest.mark.parametrize("through_store", [False, True])
def test_records_without_names_get_no_holdout(prepared, tmp_path, through_store):
    if through_store:
        temporal_jax.prepare(prepared, out=tmp_path, overrides={"clip.frames": 2, "clip.size": 16})
    dataset = sources.open_dataset(tmp_path if through_store else prepared)
    assert duplicates.split_holdout(dataset.train) == (dataset.train, [])
    with pytest.raises(splits.MissingLabelsError, match="TFDS records have no names"):
        splits.select_evaluation_split(dataclasses.replace(dataset, test=()))
