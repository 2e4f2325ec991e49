"""Data given as Python objects."""

import gc
import pickle
import weakref

import grain
import jax.numpy as jnp
import numpy as np
import pytest

from data_pipelines import sources
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.identity import cache
from data_pipelines.sources import duplicates
from data_pipelines.videos import hash_listing
from tests.data_pipelines.copies import render_fixed_camera, write_frames
from tests.data_pipelines.files import write_numbered_video

PIXELS = np.random.default_rng(0).integers(256, size=(12, 3, 8, 8, 3), dtype=np.uint8)


class LazySource:
    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        return {"video": PIXELS[index].copy(), "label": np.int64(index % 2)}


def read_pixels(video):
    with video.open() as reader:
        return np.stack(reader.read_frames(np.arange(3) / reader.frame_rate, None))


def list_collection(items):
    return sources.open_collection(items, remove_leaks=False)


@pytest.mark.parametrize(
    "convert",
    [np.asarray, jnp.asarray, list, grain.MapDataset.source, lambda _: LazySource()],
    ids=["numpy", "jax", "list", "map_dataset", "data_source"],
)
def test_containers_give_same_videos(convert):
    videos = pickle.loads(pickle.dumps(list_collection(convert(PIXELS)).train))
    expected = list_collection(PIXELS).train
    np.testing.assert_array_equal(list(map(read_pixels, videos)), PIXELS)
    assert hash_listing(videos) == hash_listing(expected)
    assert [v.digest for v in videos] == [v.digest for v in expected]


def test_one_pixel_changes_digest():
    changed = PIXELS[0].copy()
    changed[-1, -1, -1, -1] ^= 1
    first, second = list_collection([PIXELS[0], changed]).train
    assert first.digest != second.digest


def test_labels_become_strings():
    x = PIXELS[0]
    items = [(x, 0), [x, "a"], {"video": x, "label": jnp.int32(7)}, (x, b"b"), {"video": x}, x]
    assert [v.label for v in list_collection(items).train] == ["0", "a", "7", "b", None, None]


def test_lazy_source_is_not_held_in_memory():
    references = []

    def read_video(index):
        references.append(weakref.ref(pixels := PIXELS[index].copy()))
        return pixels

    dataset = sources.open_collection(grain.MapDataset.range(len(PIXELS)).map(read_video))
    gc.collect()
    assert all(video.fingerprint for video in dataset.train)
    assert references and all(reference() is None for reference in references)


def test_paths_expand_in_given_order(tmp_path):
    (tmp_path / "classes/cat").mkdir(parents=True)
    paths = [write_numbered_video(tmp_path / name, 2) for name in ("z.mp4", "classes/cat/a.mp4")]
    videos = list_collection([(tmp_path / "z.mp4", "dog"), PIXELS[0], tmp_path / "classes"]).train
    assert [v.path for v in videos] == [paths[0], "train[1]", paths[1]]
    assert [v.label for v in videos] == ["dog", None, "cat"]


def test_split_directories_are_not_classes(videos):
    assert {video.label for video in list_collection([videos]).train} == {None}


def test_missing_listed_videos_are_recorded(tmp_path):
    write_numbered_video(tmp_path / "a.mp4", 2)
    (tmp_path / "list.txt").write_text("a.mp4\nb.mp4")
    assert list_collection({"test": [tmp_path / "list.txt"]}).missing == {"test": ["b.mp4"]}


def test_holdout_follows_given_order():
    _, held_out = duplicates.split_holdout(list_collection(LazySource()).train)
    assert [v.path for v in held_out] == ["train[8]", "train[10]", "train[9]", "train[11]"]


def test_encoded_copy_of_array_is_leak(tmp_path):
    arrays = [render_fixed_camera(seed) for seed in range(3)]
    write_frames(tmp_path / "copy.mp4", arrays[1])
    dataset = sources.open_collection({"train": arrays, "validation": [tmp_path / "copy.mp4"]})
    assert [video.path for video in dataset.train] == ["train[0]", "train[2]"]
    restored = duplicates.restore_inexact_leaks(dataset).train
    assert [video.path for video in restored] == ["train[0]", "train[1]", "train[2]"]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([PIXELS[0], PIXELS[1] / 255], "train item at index 1 is float64"),
        ({"test": [PIXELS[0, ..., 0]]}, r"test item at index 0 is uint8 of shape \(3, 8, 8\)"),
        ([PIXELS[0], None], "index 1 is NoneType"),
        ([{"frames": PIXELS[0]}], r"index 0 has the keys \['frames'\]"),
        ([(PIXELS[0], np.eye(3)[0])], r"index 0 has a label of shape \(3,\)"),
        ([], "no train videos"),
        ({}, "Use train, val and test"),
        ({"holdout": PIXELS}, "holdout"),
        (PIXELS[0], "one array of shape"),
        ((video for video in PIXELS), "generator, which cannot be indexed"),
        ({"a.mp4"}, "set, which cannot be indexed"),
        (grain.MapDataset.source(PIXELS).to_iter_dataset(), "cannot be indexed"),
        (grain.MapDataset.source(PIXELS).repeat(), "infinite"),
        (grain.MapDataset.source(PIXELS).repeat()[::2], "infinite"),
    ],
)
def test_invalid_collection_is_rejected(items, message):
    with pytest.raises(ArgumentError, match=message) as error:
        sources.open_collection(items)
    assert error.value.parameter == "data"


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        (PIXELS[0], ["0"]),
        (jnp.asarray(PIXELS[0]), ["0"]),
        ({"video": PIXELS[0]}, ["0"]),
        (jnp.asarray(PIXELS[:2]), ["0", "1"]),
        (iter(PIXELS[:2]), ["0", "1"]),
        ({"train": PIXELS[:1], "test": PIXELS[:1]}, ["0", "1"]),
        ([], []),
    ],
)
def test_collected_array_path_is_index(items, expected):
    assert sources.list_videos(items) == expected


def test_collect_uses_array_fps():
    (video,) = sources.collect_videos(PIXELS[0], 25, array_fps=2)
    with video.open() as reader:
        assert reader.duration == 1


def test_collect_rejects_invalid_fps():
    with pytest.raises(UserError, match="fps=0"):
        sources.collect_videos(PIXELS[0], array_fps=0)


def test_collect_rejects_iter_dataset():
    with pytest.raises(UserError, match="cannot be indexed"):
        sources.collect_videos(grain.MapDataset.source(PIXELS).repeat().to_iter_dataset())


def test_collected_array_has_same_digest():
    (video,) = cache.identify_videos(sources.collect_videos(PIXELS[0]))
    assert video.digest == list_collection(PIXELS).train[0].digest
