"""`Model`'s encoding and embedding, with random weights."""

import os
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from data_pipelines import synthetic, windows
from data_pipelines.errors import UserError
from temporal_jax.inference import segments
from temporal_jax.storage import embedding_writer
from tests.helpers import small_configs
from tests.inference.recordings import create_model

RNG = np.random.default_rng(0)
CLIPS = RNG.integers(0, 256, (2, 2, 16, 16, 3), np.uint8)
VIDEOS = [RNG.integers(0, 256, (frame_count, 16, 16, 3), np.uint8) for frame_count in (130, 55)]


@pytest.fixture(scope="module")
def model():
    return create_model("one_layer")


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes each batch of windows a chunk."""
    monkeypatch.setattr(windows, "_SECONDS_PER_TASK", 0.1)
    monkeypatch.setattr(segments, "_ROWS_PER_CHUNK", 10)


def test_encode_accepts_uint8_or_floats_under_jit(model):
    expected = model.encode(CLIPS)
    assert expected.shape == (2, 6)
    for clips in (CLIPS, CLIPS / 255, jnp.asarray(CLIPS)):
        np.testing.assert_allclose(jax.jit(model.encode)(clips), expected, 1e-5)


def test_encode_accepts_other_clip_shapes(model):
    assert model.encode(np.zeros((1, 5, 24, 32, 3), np.uint8)).shape == (1, 6)


@pytest.mark.parametrize(
    "name", small_configs.mark_slow_except(["one_layer", "resnet_narrow"], "one_layer")
)
def test_encode_gradient_matches_finite_differences(name):
    model, direction = create_model(name), RNG.normal(size=CLIPS.shape)
    clips = CLIPS / 255
    gradient = jax.jit(jax.grad(lambda x: model.encode(x).sum()))(clips)
    low, high = (model.encode(clips + sign * 2e-4 * direction).sum().item() for sign in (-1, 1))
    assert np.vdot(gradient, direction) == pytest.approx((high - low) / 4e-4, rel=0.05)


def test_encode_runs_under_vmap(model):
    np.testing.assert_allclose(
        jax.vmap(model.encode)(CLIPS[:, None])[:, 0], model.encode(CLIPS), 1e-5
    )


def test_encode_differentiates_variables(model):
    gradients = jax.grad(lambda variables: model.encode(CLIPS, variables).sum())(model.variables)
    assert all(np.abs(leaf).max() > 0 for leaf in jax.tree.leaves(gradients["params"]))


@pytest.mark.parametrize("clips", [CLIPS[0], CLIPS.astype(int), np.moveaxis(CLIPS, -1, 1)])
def test_encode_rejects_invalid_clips(model, clips):
    with pytest.raises(UserError, match=r"Expected \[batch, time, height, width, 3\]"):
        model.encode(clips)


def test_embed_accepts_jax_arrays(model):
    expected = model.embed(VIDEOS[1])
    np.testing.assert_array_equal(model.embed(jnp.asarray(VIDEOS[1])), expected)
    np.testing.assert_array_equal(model.embed(jnp.stack([VIDEOS[1]] * 2)), [expected[0]] * 2)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Two readable videos around an empty file."""
    paths = [tmp_path_factory.mktemp("videos") / f"{index}.mp4" for index in range(3)]
    paths[1].touch()
    for path, video in zip(paths[::2], VIDEOS, strict=True):
        synthetic.write_video(path, video, 25)
    return paths


def test_skipped_video_gets_nan_row(model, paths):
    embeddings = model.embed(paths, on_error="skip")
    assert np.isnan(embeddings[1]).all()
    np.testing.assert_array_equal(embeddings[::2], model.embed(paths[::2]))


def test_unreadable_video_raises_by_default(model, paths, tmp_path):
    with pytest.raises(UserError, match=r"1\.mp4"):
        model.embed_windows(paths, 1)
    with pytest.raises(UserError, match=r"1\.mp4"):
        model.write_embeddings(paths, out=tmp_path / "e.npz")
    assert not list(tmp_path.iterdir())


def test_windows_do_not_depend_on_chunk_size(model, request):
    expected = model.embed_windows(VIDEOS, 1, 0.05)
    request.getfixturevalue("small_chunks")
    actual = model.embed_windows(VIDEOS, 1, 0.05)
    np.testing.assert_array_equal([actual.start, actual.end], [expected.start, expected.end])
    np.testing.assert_allclose(actual.embeddings, expected.embeddings, atol=1e-6)
    assert actual.paths.tolist() == ["0"] * 85 + ["1"] * 25


@pytest.mark.parametrize("window", [None, 1])
def test_file_equals_in_memory_result(model, paths, tmp_path, small_chunks, window):
    out = tmp_path / "e.npz"
    summary = model.write_embeddings(paths, out=out, window=window, on_error="skip")
    expected = {"paths": list(map(str, paths[::2])), "embeddings": model.embed(paths[::2])}
    if window:
        expected = model.embed_windows(paths, window, on_error="skip")._asdict()
        expected |= {"window": 1.0, "hop": 1.0}
    expected |= {"model": "", "model_digest": model.compute_weights_digest(), "root": os.getcwd()}
    assert np.load(out).keys() == {*expected, "model_config"}
    for name, values in expected.items():
        np.testing.assert_array_equal(np.load(out)[name], values)
    assert [error.path for error in summary.errors] == [str(paths[1])]
    assert list(tmp_path.iterdir()) == [out]


def write_windows(model, videos, out, monkeypatch, interrupt_after=None):
    """Returns the number of chunks computed."""
    original, chunks = embedding_writer.EmbeddingWriter.append_chunk, []

    def append_chunk(self, *arguments):
        if len(chunks) == interrupt_after:
            raise KeyboardInterrupt
        chunks.append(original(self, *arguments))

    with monkeypatch.context() as patch:
        patch.setattr(embedding_writer.EmbeddingWriter, "append_chunk", append_chunk)
        model.write_embeddings(videos, out=out, window=1, hop=0.05)
    return len(chunks)


@pytest.mark.parametrize(("change", "chunk_count"), [(None, 1), ("videos", 3), ("model", 3)])
def test_interrupted_job_resumes_only_if_unchanged(
    model, tmp_path, monkeypatch, small_chunks, change, chunk_count
):
    out = tmp_path / "e.npz"
    with pytest.raises(KeyboardInterrupt):
        write_windows(model, VIDEOS, out, monkeypatch, interrupt_after=2)
    with (tmp_path / ".e.npz.partial" / "rows").open("ab") as stream:
        stream.write(b"a truncated row")
    videos = [255 - video for video in VIDEOS] if change == "videos" else VIDEOS
    model = create_model("one_layer", 1) if change == "model" else model
    assert write_windows(model, videos, out, monkeypatch) == chunk_count
    expected = model.embed_windows(videos, 1, 0.05).embeddings
    np.testing.assert_array_equal(np.load(out)["embeddings"], expected)


def test_writer_memory_is_independent_of_row_count(tmp_path):
    columns = np.zeros(500, int), np.zeros(500), np.ones(500), np.ones((500, 512), np.float32)
    tracemalloc.start()
    with embedding_writer.open_embedding_writer(tmp_path / "e.npz", "job", 512) as writer:
        for _ in range(80):
            writer.append_chunk(columns, {})
        writer.write_archive(tmp_path / "e.npz", {"paths": ["video.mp4"]}, True, {})
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < (tmp_path / "e.npz").stat().st_size / 4


def test_full_disk_error_names_path(model, tmp_path, monkeypatch):
    def raise_full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_full_disk)
    with pytest.raises(UserError, match=r"Cannot write '.*e\.npz.*': No space left on device"):
        model.write_embeddings(VIDEOS, out=tmp_path / "e.npz")
