"""The overrides of `load`, and sparse sampling."""

from pathlib import Path

import numpy as np
import pytest

import temporal_jax
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import UserError
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from data_pipelines.windows import ClipRequest, WindowRange
from temporal_jax.cli.main import main
from tests.inference.recordings import DURATION, create_model

SPARSE = ClipConfig(frames=4, size=16, fps=4, sampling="sparse")


@pytest.fixture(scope="module")
def model():
    return temporal_jax.load(create_model(), {"clip.sampling": "sparse", "clip.frames": 4})


def compute_times(video, windows=None):
    with video.get_recording().open() as reader:
        return ClipRequest(0, video, 1, windows).compute_frame_times(reader, SPARSE)[:, 0]


@pytest.mark.parametrize(("start", "end"), [(0, DURATION), (8, 16), (3, 3.32)])
def test_sparse_frames_are_centered_in_equal_intervals(recording, start, end):
    expected = start + (end - start) * np.array([[1, 3, 5, 7]]) / 8
    tolerance = min(1 / SPARSE.fps, (end - start) / 8) + 1e-6
    times = compute_times(Video(recording, segment=(start, end)))
    np.testing.assert_allclose(times, expected, atol=tolerance)


def test_sparse_frames_lie_within_each_window(recording):
    times = compute_times(Video(recording), WindowRange(0.4, 10, DURATION, range(1, 3)))
    np.testing.assert_allclose(times, np.add.outer([10, 20], [0.05, 0.15, 0.25, 0.35]))


def test_sparse_embedding_is_that_of_one_clip(model, recording):
    videos = [Video(recording), Video(recording, segment=(2, 5))]
    reader = ClipReader(model.config.clip)
    expected = [model.encode(reader.read_uniform_clips(video, 1))[0] for video in videos]
    np.testing.assert_allclose(model.embed(videos), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed(recording), expected[:1], atol=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"encoder.motion": 0}, "'encoder.motion' cannot change"), ({"clip.size": 0}, "clip.size=0")],
)
def test_invalid_override_is_refused(model, overrides, message):
    with pytest.raises(UserError, match=message):
        temporal_jax.load(model, overrides)


def test_search_encodes_queries_with_the_overrides_of_embed(model, videos, tmp_path):
    export, file = temporal_jax.export(model, out=tmp_path), tmp_path / "embeddings.npz"
    flags = ["--config.encoder.pooling=grid", "--config.clip.size=24"]
    assert main(["embed", export, str(videos / "test"), f"--out={file}", *flags]) == 0
    original = np.load(file)["paths"][2]
    query = tmp_path / "query.mp4"
    query.write_bytes(Path(original).read_bytes())
    (best,) = temporal_jax.search(file, query=query, top_k=1)
    assert (best["path"], best["similarity"]) == (original, pytest.approx(1, abs=1e-4))
