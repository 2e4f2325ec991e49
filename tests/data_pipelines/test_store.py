import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from etils import epath

import temporal_jax
from data_pipelines import read_video, sources
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.sampling import ClipConfig, StoreResolution
from data_pipelines.store import layout, writing
from data_pipelines.views import Adjacent
from tests.data_pipelines.copies import render_fixed_camera, write_frames
from tests.data_pipelines.files import read_frame_indices, write_numbered_video

OVERRIDES = {"clip.frames": 4, "clip.size": 48, "clip.fps": 5}


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "_MAX_SHARD_VIDEOS", 2)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    counts = {"train/a/long": 1500, "train/a/short": 23, "train/b/still": 1}
    for name, count in counts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_numbered_video(root / f"{name}.mp4", count)
    write_frames(root / "test/b/plain.mp4", render_fixed_camera(0))
    (root / "val" / "b").mkdir(parents=True)
    (root / "val" / "b" / "bad.mp4").touch()
    return root


def prepare_store(data, out, **options):
    return temporal_jax.prepare(data, out=out, overrides=OVERRIDES, **options)


@pytest.fixture(scope="module")
def store(data, tmp_path_factory):
    result = prepare_store(data, root := tmp_path_factory.mktemp("store"))
    assert result["videos"] == 4 and list(result["unreadable"]) == ["b/bad.mp4"]
    return root


def read_contents(root):
    return {f.name: f.read_bytes() for f in root.rglob("*") if f.is_file()}


def test_store_keeps_listing(data, store):
    original, stored = sources.open_dataset(data), sources.open_dataset(store)
    for split, videos in original.splits.items():
        assert [video[1:4] for video in stored.splits[split]] == [video[1:4] for video in videos]


def test_store_keeps_decode_error(store):
    with pytest.raises(VideoDecodeError, match="invalid data"):
        sources.open_dataset(store).val[0].open()


def test_reads_span_records(store):
    with sources.open_dataset(store).train[0].open() as reader:
        assert reader.duration == pytest.approx(59.8)
        for requested in (np.arange(300), np.array([3, 3, 63, 64, 257, 299])):
            assert (
                read_frame_indices(reader.read_frames(requested / 5, 24))
                == (requested * 5 % 256).tolist()
            )


def test_short_video_stores_whole_triplet(store, monkeypatch):
    monkeypatch.setattr("data_pipelines.sampling.crop_and_resize", lambda frames, *_: list(frames))
    reader, (_, short, still) = (
        ClipReader(ClipConfig(4, 48, 5), [Adjacent(3)]),
        sources.open_dataset(store).train,
    )
    for rng in map(np.random.default_rng, range(6)):
        assert np.ravel(
            read_frame_indices(reader.read_random_clips(short, rng)[0])
        ).tolist() == list(range(0, 23, 2))
        assert not np.any(read_frame_indices(reader.read_random_clips(still, rng)[0]))


def test_tfds_opens_store(store):
    builder = tfds.builder_from_directory(store)
    examples = builder.as_data_source("train")
    assert builder.info.features["label"].names == ["a", "b"] and len(examples) == 5 + 2 + 1
    last = examples[4]
    assert (last["name"], last["start"], len(last["packets"])) == (b"a/long.mp4", 256, 44)


def test_partial_store_resumes_identically(data, store, tmp_path):
    assert prepare_store(data, tmp_path, job=1, jobs=2) == {"shards_left": 2}
    with pytest.raises(UserError, match="only 2 of its 4 shards"):
        sources.open_dataset(tmp_path)
    (tmp_path / ".train-00000.partial").write_text("left by a kill")
    mtimes = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*array_record*")}
    assert prepare_store(data, tmp_path)["shards_left"] == 0
    assert read_contents(tmp_path) == read_contents(store)
    assert len(mtimes) == 2 and mtimes == {file: file.stat().st_mtime_ns for file in mtimes}


def test_other_videos_are_rejected(data, store):
    before = read_contents(store)
    with pytest.raises(UserError, match="other videos"):
        prepare_store(data / "train", store)
    assert read_contents(store) == before


def test_other_resolution_is_rejected(data, store):
    before = read_contents(store)
    with pytest.raises(UserError, match="started with 5 frames a second"):
        temporal_jax.prepare(data, out=store)
    assert read_contents(store) == before


def test_damaged_shard_raises_decode_error(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    next(copy.glob("*test.array_record*")).write_text("damaged")
    with pytest.raises(VideoDecodeError), sources.open_dataset(copy).test[0].open() as reader:
        reader.read_frames(np.zeros(1), None)


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        sources.open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("needed", "expected"),
    [
        ((6, 256, 48), True),
        ((3, 55, 24), True),
        ((1.7, 55, 24), True),
        ((4, 55, 24), False),
        ((12, 256, 48), False),
        ((6, 257, 48), False),
        ((6, 256, 49), False),
    ],
)
def test_satisfies_resolution(needed, expected):
    assert StoreResolution(6, 256, 48).satisfies_resolution(StoreResolution(*needed)) == expected


def test_collect_rejects_coarse_store(store):
    with pytest.raises(UserError, match="too coarse"):
        sources.collect_videos(store, needed=StoreResolution(5, 256, 12))


def test_real_store_meets_rate_distortion_target(real_data, tmp_path):
    directory = real_data / "originals" / "kinetics"
    result = temporal_jax.prepare(directory, out=tmp_path)
    assert result["bytes"] < 1.2 * sum(file.stat().st_size for file in directory.iterdir())
    for video in sources.open_dataset(tmp_path).train:
        with video.open() as reader:
            frames = np.float32(reader.read_frames(np.arange(48) / 6, None))
        error = np.square(frames - read_video(directory / video.name)[:240:5]).mean()
        assert 10 * np.log10(255**2 / error) > 36


def test_reading_store_does_not_import_tfds(store):
    """That import replaces `builtins.__import__`, which corrupts other threads' imports."""
    code = (
        "import sys, numpy; from data_pipelines import sources\n"
        "with sources.open_dataset(sys.argv[1]).train[0].open() as reader:\n"
        "    print(len(reader.read_frames(numpy.zeros(1), 8)), 'tensorflow_datasets' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, store], text=True) == "1 False\n"


FORMAT_2_FILES = {
    "store.json": {
        "format_version": 2,
        "detail": {"fps": 6.0, "short_side": 19, "min_frames": 8},
        "shards": {"train": 1},
        **{"data": "/videos", "splits": "/lists", "split": 3, "fingerprint": "ab"},
        **{"frame_rate": 25.0, "missing": {"test": ["c.mp4"]}},
    },
    "index/train-00000.json": [
        {"name": "a.mp4", "label": None, "size": 0, "digest": "", "error": "it is empty"},
        {
            **{"name": "b.mp4", "label": "x", "size": 9, "digest": "cd"},
            **{"first": 0, "frames": 8, "rate": 7.5},
            "regular": {"first": 1, "frames": 6, "rate": 6.0},
            "fingerprint": "AQI=",
        },
    ],
}


def test_serializers_keep_format_2_keys(tmp_path):
    original, copy = epath.Path(tmp_path / "original"), epath.Path(tmp_path / "copy")
    for root in (original, copy):
        (root / "index").mkdir(parents=True)
    for name, content in FORMAT_2_FILES.items():
        layout.write_json(original / name, content)
    layout.write_store_metadata(copy, metadata := layout.read_store_metadata(original))
    (shard,) = metadata.list_shards()
    layout.write_listing(copy, shard, layout.read_listing(original, shard))
    assert read_contents(tmp_path / "copy") == read_contents(tmp_path / "original")


def test_store_is_prepared_from_arrays(tmp_path):
    dataset = sources.open_collection([render_fixed_camera(0, 11)], remove_leaks=False)
    writing.write_store(dataset, epath.Path(tmp_path), StoreResolution(5, 16, 1), ("", "", 1))
    with sources.open_dataset(tmp_path).train[0].open() as reader:
        assert reader.frame_count == 3
