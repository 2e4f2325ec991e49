import numpy as np
import pytest

from data_pipelines import synthetic
from tests.inference.recordings import FRAME_COUNT, FRAME_RATE


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    """The path of an H.264 file whose frames all differ."""
    path = tmp_path_factory.mktemp("recording") / "recording.mp4"
    texture = np.random.default_rng(0).integers(0, 256, (24, 32 + FRAME_COUNT, 3), np.uint8)
    frames = np.stack([texture[:, index : index + 32] for index in range(FRAME_COUNT)])
    synthetic.write_video(path, frames, FRAME_RATE)
    return str(path)
