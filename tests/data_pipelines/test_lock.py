import errno
import fcntl

import pytest
from etils import epath

from data_pipelines import lock
from data_pipelines.errors import ArgumentError, FileAccessError


@pytest.fixture
def directory(tmp_path):
    return epath.Path(tmp_path / "run")


@pytest.fixture
def without_flock(monkeypatch):
    def raise_enosys(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_enosys)
    monkeypatch.setattr(lock, "_RENEWAL_SECONDS", 0.02)


def test_held_lock_rejects_second_job(directory):
    with (
        lock.acquire_lock(directory),
        pytest.raises(ArgumentError, match="Another job") as error,
        lock.acquire_lock(directory),
    ):
        pass
    assert error.value.parameter == "workdir"


def test_release_removes_lock_file(directory):
    with lock.acquire_lock(directory):
        assert (directory / ".lock").exists()
    assert not list(directory.iterdir())


def test_held_lease_rejects_second_job(directory, without_flock, monkeypatch):
    with lock.acquire_lock(directory) as check:
        monkeypatch.setattr(lock, "_RENEWAL_SECONDS", 0.5)  # Tolerates a late renewal.
        with pytest.raises(ArgumentError, match="Another job"), lock.acquire_lock(directory):
            pass
        check()


def test_lease_of_killed_job_expires(directory, without_flock):
    directory.mkdir()
    (directory / ".lock").write_text("1234\nanother-host\n")
    with lock.acquire_lock(directory):
        assert "another-host" not in (directory / ".lock").read_text()


def test_os_error_names_lock_file(directory):
    directory.touch()
    with (
        pytest.raises(FileAccessError, match=r"Cannot lock .*\.lock"),
        lock.acquire_lock(directory),
    ):
        pass
