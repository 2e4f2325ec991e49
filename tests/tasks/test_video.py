"""The data that video pretraining accepts."""

import shlex
import shutil
from pathlib import Path

import pytest

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax import tasks
from temporal_jax.cli.main import main
from tests.data_pipelines.copies import reencode_video
from tests.helpers import small_configs
from tests.helpers.commands import create_pretrain_arguments
from tests.tasks.runs import pretrain_encoder


@pytest.fixture(scope="module")
def store(videos, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prepared") / "store"
    temporal_jax.prepare(videos, out=directory, overrides={"clip.size": 16, "clip.frames": 2})
    return directory


@pytest.mark.parametrize("copy_file", [shutil.copy, lambda a, b: reencode_video(a, b, rate=12)])
def test_copies_of_one_video_are_rejected(copy_file, videos, tmp_path):
    original = shutil.copy(videos / "train/spin/spin_000.mp4", tmp_path / "0.mp4")
    for index in range(1, 8):
        copy_file(original, tmp_path / f"{index}.mp4")
    with pytest.raises(UserError, match=r"All 8 training videos are copies.*7\.mp4"):
        pretrain_encoder(tmp_path, tmp_path / "run")


@pytest.mark.slow
def test_store_serves_training_and_inference(store, tmp_path):
    assert main(create_pretrain_arguments(store, tmp_path)) == 0
    model = temporal_jax.load(tmp_path)
    assert model.evaluate()["test_videos"] == 6
    assert model.embed(store).shape == (24, 6)


@pytest.mark.slow
def test_coarse_store_error_has_working_command(store, tmp_path, capsys):
    assert main(create_pretrain_arguments(store, tmp_path / "run", clip__size=24)) == 1
    problem, _, command = capsys.readouterr().err.partition("Run: temporal-jax")
    assert "too coarse" in problem
    finer_store = tmp_path / "store"
    assert main([word.replace("=STORE", f"={finer_store}") for word in shlex.split(command)]) == 0
    config = small_configs.create_config(clip__size=24, data__path=str(finer_store))
    assert tasks.create_task(config).compute_fingerprint().video_count == 18


@pytest.mark.slow
def test_autoencoder_trains_on_videos(videos, tmp_path):
    overrides = small_configs.AUTOENCODER_OVERRIDES
    model = temporal_jax.pretrain("mixed", workdir=tmp_path, data=videos, overrides=overrides)
    assert len({row.tobytes() for row in model.embed(videos / "test").reshape(6, 12)}) == 6
    assert model.evaluate()["test_videos"] == 6
    page = Path(temporal_jax.report(tmp_path)).read_text()
    assert "reconstructions" in page.lower() and "nearest neighbors" in page.lower()
