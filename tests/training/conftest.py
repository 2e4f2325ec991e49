import shutil

import pytest

from tests.training.runs import train_run


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, videos):
    """Six steps, with checkpoints at 4 and 6, and validations at 3 and 6."""
    workdir = tmp_path_factory.mktemp("run")
    train_run(workdir, videos, train__validate_every=3)
    return workdir


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "copy")
