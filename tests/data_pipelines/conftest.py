import pytest

from tests.data_pipelines.files import write_numbered_video


@pytest.fixture(scope="session")
def numbered_recording(tmp_path_factory):
    """200 frames, which last 8 s."""
    return write_numbered_video(tmp_path_factory.mktemp("recording") / "a.mp4", 200)
