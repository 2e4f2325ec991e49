import pytest

from data_pipelines.errors import UserError
from temporal_jax.storage.run_directory import RunDirectory


def test_absent_run_has_no_steps(tmp_path):
    assert RunDirectory(tmp_path / "absent").list_steps() == []


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="Upgrade"):
        RunDirectory(tmp_path).list_steps()


def test_read_error_is_not_an_empty_run(tmp_path):
    (tmp_path / "run.json").mkdir()
    with pytest.raises(UserError, match=r"Cannot read '.*run\.json'"):
        RunDirectory(tmp_path).list_steps()


def test_directory_of_another_program_is_rejected(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(UserError, match="contains 'checkpoints'"):
        RunDirectory(tmp_path).check_writable()


def test_corrupt_training_videos_file_is_named(tmp_path):
    (tmp_path / "training_videos.safetensors").write_text("corrupt")
    with pytest.raises(UserError, match=r"training_videos\.safetensors' is corrupt"):
        RunDirectory(tmp_path).read_training_videos()
