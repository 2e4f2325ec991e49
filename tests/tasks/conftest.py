import shutil

import numpy as np
import pytest

from data_pipelines import synthetic
from tests.tasks.runs import (
    BRIGHTNESS_CLASSES,
    LEARNING_OVERRIDES,
    finetune_encoder,
    pretrain_encoder,
)


@pytest.fixture(scope="session")
def pretrained_run(tmp_path_factory, videos):
    pretrain_encoder(videos, run := tmp_path_factory.mktemp("pretrained"))
    return run


@pytest.fixture(scope="session")
def brightness_videos(tmp_path_factory):
    """Classes that differ in brightness, with four training and two test videos each."""
    directory, rng = tmp_path_factory.mktemp("labeled"), np.random.default_rng(0)
    for name, level in BRIGHTNESS_CLASSES.items():
        for index, split in enumerate(["train"] * 4 + ["test"] * 2):
            (directory / split / name).mkdir(parents=True, exist_ok=True)
            frames = (level + rng.integers(-30, 30, (8 + 5 * index, 16, 24, 3))).astype(np.uint8)
            synthetic.write_video(directory / split / name / f"{index}.mp4", frames, 12)
    return directory


@pytest.fixture(scope="session")
def brightness_run(tmp_path_factory, pretrained_run, brightness_videos):
    run = tmp_path_factory.mktemp("brightness")
    finetune_encoder(pretrained_run, brightness_videos, run, **LEARNING_OVERRIDES)
    return run


@pytest.fixture
def videos_copy(videos, tmp_path):
    return shutil.copytree(videos, tmp_path / "data")
