import contextlib
import itertools
import os
import threading
import types

import numpy as np
import pytest

from data_pipelines import loader
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from data_pipelines.views import Adjacent, get_extras_shapes
from tests.data_pipelines.files import write_numbered_video

CLIP = ClipConfig(frames=2, size=16, fps=5, min_crop_area=0.5, random_crop=True)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("numbered")
    return [
        Video(write_numbered_video(directory / f"{n}.mp4", n)) for n in (1, 7, 30, 60, 120, 400)
    ]


def read_batches(videos, count, reader=None, seed=0, **options):
    stream = loader.stream_batches(
        videos, reader or ClipReader(CLIP, [Adjacent(3)]), 3, seed, **options
    )
    with contextlib.closing(stream):
        return list(itertools.islice(stream, count))


def concatenate_clips(batches):
    return np.concatenate([batch.clips for batch in batches])


def test_each_epoch_is_new_permutation(videos):
    batches = read_batches(videos, 6)
    assert batches[0].clips.shape == (3, 3, 2, 16, 16, 3) and batches[0].clips.dtype == np.uint8
    epochs = np.concatenate([batch.video for batch in batches]).reshape(3, 6)
    assert (np.sort(epochs) == np.arange(6)).all()
    assert len(np.unique(epochs, axis=0)) > 1


def test_seed_changes_batches(videos):
    first, second = (concatenate_clips(read_batches(videos, 2, seed=seed)) for seed in (0, 1))
    assert (first != second).any()


@pytest.mark.parametrize("worker_count", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_position_resumes_stream(videos, worker_count):
    resumed = read_batches(videos, 3, position=9, worker_count=worker_count)
    np.testing.assert_array_equal(
        concatenate_clips(resumed), concatenate_clips(read_batches(videos, 6)[3:])
    )


@pytest.mark.parametrize("cache_bytes", [50_000, 10**9])
def test_cache_changes_no_pixel(videos, cache_bytes):
    actual = read_batches(videos, 8, ClipReader(CLIP, [Adjacent(3)], cache_bytes))
    expected = read_batches(videos, 8)
    np.testing.assert_array_equal(concatenate_clips(actual), concatenate_clips(expected))


@pytest.mark.parametrize("cache_bytes", [50_000, 10**9])
def test_cache_stays_within_capacity(videos, cache_bytes):
    reader = ClipReader(CLIP, [Adjacent(3)], cache_bytes)
    for video in videos:
        reader.read_uniform_clips(video, 2)
    frames = [frame for video in reader._cache.values() for frame in video.frames.values()]
    actual = sum({id(frame): frame.nbytes for frame in frames}.values())
    assert 0 < actual == reader.cached_bytes <= cache_bytes


def test_cached_videos_are_not_opened_again(videos, monkeypatch):
    reader = ClipReader(CLIP, [Adjacent(3)], 10**9)
    expected = reader.read_uniform_clips(videos[-1], 2)
    monkeypatch.delattr(Video, "open")
    np.testing.assert_array_equal(reader.read_uniform_clips(videos[-1], 2), expected)


def test_unreadable_video_is_replaced_deterministically(videos):
    mixed = [*videos[:5], Video("missing.mp4")]
    batches = read_batches(mixed, 4)
    assert {error.path for batch in batches for error in batch.unreadable} == {"missing.mp4"}
    assert all(5 not in batch.video for batch in batches)
    np.testing.assert_array_equal(
        concatenate_clips(batches), concatenate_clips(read_batches(mixed, 4))
    )


def test_training_stops_when_nothing_is_readable():
    with pytest.raises(UserError, match="in a row are unreadable"):
        read_batches([Video("a.mp4"), Video("b.mp4")], 1)


def test_evaluation_never_substitutes(videos):
    reader = ClipReader(CLIP, [Adjacent(3)])
    good, bad = loader.map_in_threads(
        [videos[0], Video("missing.mp4")], lambda v: reader.read_uniform_clips(v, 4)
    )
    assert good.shape == (4, 2, 16, 16, 3) and isinstance(bad, VideoDecodeError)


def test_reads_leak_no_file_descriptors(videos, tmp_path):
    (tmp_path / "bad.mp4").write_bytes(bytes(5000))
    mixed = [*videos, Video(str(tmp_path / "bad.mp4"))]
    read_batches(mixed, 1)
    before = len(os.listdir("/dev/fd"))
    read_batches(mixed, 30)
    assert len(os.listdir("/dev/fd")) <= before + 2  # A decoding thread may still be ending.


class SamplerWithExtras(Adjacent):
    def draw(self, frames, room, rng):
        value = rng.integers(100)
        extras = {"offset": np.full(2, value, np.float32)}
        return super().draw(frames, room, rng)._replace(label=value, extras=extras)


@pytest.mark.parametrize("worker_count", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_extras_reach_batch(videos, worker_count):
    reader = ClipReader(CLIP, [SamplerWithExtras(1), Adjacent(1)])
    (batch,) = read_batches(videos, 1, reader, worker_count=worker_count)
    np.testing.assert_array_equal(batch.extras["offset"], np.stack([batch.label] * 2, 1))


def test_extras_shapes_describe_one_example():
    extras = get_extras_shapes([Adjacent(1), SamplerWithExtras(1)], 2)
    assert {key: (x.shape, x.dtype) for key, x in extras.items()} == {"offset": ((2,), np.float32)}


def test_duplicate_extras_key_is_rejected():
    with pytest.raises(UserError, match=r"extras\['offset'\]"):
        get_extras_shapes([SamplerWithExtras(1)] * 2, 2)


def test_varying_extras_shape_is_rejected(videos):
    class VaryingSampler(Adjacent):
        def draw(self, frames, room, rng):
            return super().draw(frames, room, rng)._replace(extras={"x": np.zeros(room)})

    with pytest.raises(UserError, match="same keys and shapes"):
        read_batches(videos, 2, ClipReader(CLIP, [VaryingSampler(1)]))


def test_transform_runs_in_prefetch_thread(videos):
    results = read_batches(videos, 3, transform=lambda batch: (threading.get_ident(), batch))
    thread_ids, batches = zip(*results, strict=True)
    assert threading.get_ident() not in thread_ids
    np.testing.assert_array_equal(
        concatenate_clips(batches), concatenate_clips(read_batches(videos, 3))
    )


@pytest.mark.slow
def test_small_shared_memory_falls_back_to_pipes(videos, monkeypatch, caplog):
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=1000))
    monkeypatch.delattr("grain.multiprocessing.SharedMemoryArray.from_metadata")
    np.testing.assert_array_equal(
        concatenate_clips(read_batches(videos, 2, worker_count=1)),
        concatenate_clips(read_batches(videos, 2)),
    )
    assert "shared memory" in caplog.text
