import json
import shutil
from pathlib import Path

import cv2
import pytest

from temporal_jax.cli.main import main
from tests.data_pipelines.files import write_numbered_video


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    videos = {"train/a/1": (250, 25), "train/$b^$/2": (50, 25), "test/a/3": (90, 30)}
    for name, (frame_count, frame_rate) in videos.items():
        Path("data", name).parent.mkdir(parents=True)
        write_numbered_video(Path("data", f"{name}.mp4"), frame_count, rate=frame_rate)
    Path("data/train/a/bad.mp4").touch()
    shutil.copy("data/test/a/3.mp4", "data/train/a/copy.mp4")


@pytest.fixture
def result(capsys):
    assert main(["inspect", "data", "--json", "--sheet="]) == 0
    return json.loads(capsys.readouterr().out)


def test_json_describes_videos(result):
    assert result["splits"]["train"] == {"videos": 3, "classes": {"$b^$": 1, "a": 2}}
    assert [round(seconds, 6) for seconds in result["seconds"].values()] == [2, 3, 10]
    assert (result["rates"], result["sizes"]) == ({"25": 2, "30": 1}, {"64x48": 3})
    assert result["shorter_than_a_triple"] == 2


def test_json_lists_problems(result):
    assert list(result["unreadable"]) == ["data/train/a/bad.mp4"]
    assert result["leaks"] == {"data/train/a/copy.mp4": "data/test/a/3.mp4"}


def test_empty_sheet_flag_writes_no_image(result):
    assert "sheet" not in result and not list(Path().glob("*.png"))


def test_text_uses_overridden_clip_length(capsys):
    assert main(["inspect", "data", "--sheet=", "--config.clip.frames=4"]) == 0
    text = capsys.readouterr().out
    assert "Unreadable: 1" in text and "(2 s), and so sampled faster: 0" in text


def test_contact_sheet_is_written_by_default():
    assert main(["inspect", "data"]) == 0
    assert cv2.imread("contact_sheet.png").std() > 10
