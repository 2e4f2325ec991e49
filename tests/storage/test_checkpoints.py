"""Saving and restoring checkpoints of plain arrays, with real and injected storage faults."""

import errno
import os
import shutil
import signal
import sys

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath

from data_pipelines.errors import FileAccessError, UserError
from temporal_jax.storage import read_errors
from temporal_jax.storage.checkpoint_writer import CheckpointWriter
from temporal_jax.storage.checkpoints import CheckpointMetadata, Checkpoints
from temporal_jax.storage.read_errors import CorruptCheckpointError
from tests.helpers.commands import start_process, wait_for_exit, wait_until
from tests.helpers.faults import limit_file_size
from tests.helpers.small_configs import assert_trees_equal

# After Orbax has raised an error, its other transfers complete on a closed event loop.
pytestmark = pytest.mark.filterwarnings(
    "ignore:(?s).*Event loop is closed:pytest.PytestUnraisableExceptionWarning"
)

METADATA = CheckpointMetadata({"seed": 0}, 3, "digest", 16, {}, {}, {})
STORAGE_ERRORS = [
    OSError(errno.EIO, "Input/output error"),
    ConnectionResetError(),
    MemoryError(),
    ValueError("UNAVAILABLE: Error reading local file"),
    ValueError("FAILED_PRECONDITION: Error reading [OS error 116: ESTALE Stale file handle]"),
    ValueError("FAILED_PRECONDITION: Error reading: Stale file handle [os_error_code='116']"),
]


def create_arrays(step, size=100):
    return {"step": np.array(step), "layer": {"kernel": np.random.default_rng(step).random(size)}}


def save_steps(checkpoints, steps, size=100):
    with CheckpointWriter(checkpoints) as writer:
        for step in steps:
            writer.save(step, create_arrays(step, size), METADATA)


def restore_step(checkpoints, step, arrays=None):
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays or create_arrays(step)
    )
    return checkpoints.restore_arrays(step, shapes, checkpoints.read_metadata(step).checksums)


def list_entries(checkpoints):
    return sorted(os.listdir(checkpoints.directory))


def fail_restore(monkeypatch, errors):
    restore, errors = ocp.PyTreeCheckpointHandler.restore, iter(errors)

    def restore_or_fail(*arguments, **options):
        if error := next(errors, None):
            raise error
        return restore(*arguments, **options)

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", restore_or_fail)


@pytest.fixture(autouse=True)
def no_retry_delay(monkeypatch):
    monkeypatch.setattr(read_errors, "_RETRY_DELAYS_SECONDS", (0, 0))


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoints")
    save_steps(Checkpoints(epath.Path(directory)), [2, 4])
    return directory


@pytest.fixture
def checkpoints(saved_directory, tmp_path):
    return Checkpoints(epath.Path(shutil.copytree(saved_directory, tmp_path / "checkpoints")))


def test_arrays_round_trip(checkpoints):
    assert_trees_equal(restore_step(checkpoints, 4), create_arrays(4))


@pytest.mark.parametrize("empty", [{}, None])
def test_unrequested_arrays_are_ignored(checkpoints, empty):
    expected = {"step": np.array(4), "layer": empty}
    assert restore_step(checkpoints, 4, expected) == expected


def test_metadata_round_trips(checkpoints):
    assert checkpoints.read_metadata(4)._replace(checksums={}) == METADATA


def test_newest_two_steps_are_retained(checkpoints):
    save_steps(checkpoints, [6, 10])
    assert list_entries(checkpoints) == ["10", "6"]


@pytest.mark.parametrize("arrays", [{"step": np.zeros(3)}, {"absent": np.zeros(())}])
def test_missing_or_misshapen_array_raises(checkpoints, arrays):
    with pytest.raises(UserError, match=f"has (no )?{next(iter(arrays))} of shape"):
        restore_step(checkpoints, 4, arrays)


def replace_arrays(checkpoint):
    """Leaves a checkpoint that Orbax reads without an error."""
    shutil.rmtree(checkpoint / "state")
    shutil.copytree(checkpoint.parent / "2/state", checkpoint / "state")


def truncate_data_files(checkpoint):
    for file in checkpoint.glob("state/d/*"):
        os.truncate(file, 10)


@pytest.mark.parametrize(
    "corrupt_checkpoint",
    [
        replace_arrays,
        truncate_data_files,
        lambda checkpoint: shutil.rmtree(checkpoint / "state"),
        lambda checkpoint: shutil.rmtree(checkpoint / "state/d"),
        lambda checkpoint: (checkpoint / "state/manifest.ocdbt").write_text("corrupt"),
        lambda checkpoint: (checkpoint / "record/metadata").write_text(""),
    ],
)
def test_corruption_is_detected(checkpoints, corrupt_checkpoint):
    corrupt_checkpoint(checkpoints.directory / "4")
    with pytest.raises(CorruptCheckpointError):
        restore_step(checkpoints, 4)


@pytest.mark.parametrize("error", STORAGE_ERRORS)
def test_storage_error_is_retried(checkpoints, error, monkeypatch):
    fail_restore(monkeypatch, [error])
    assert_trees_equal(restore_step(checkpoints, 4), create_arrays(4))


@pytest.mark.parametrize("error", STORAGE_ERRORS)
def test_repeated_storage_error_is_not_corruption(checkpoints, error, monkeypatch):
    fail_restore(monkeypatch, [error] * 3)
    with pytest.raises(UserError, match=r"Cannot read the checkpoint '.*/4'"):
        restore_step(checkpoints, 4)


def test_real_os_error_is_not_corruption(checkpoints):
    for file in list(checkpoints.directory.glob("4/state/d/*")):
        file.unlink()
        os.symlink(file, file)
    with pytest.raises(UserError, match=f"Cannot read .*: {os.strerror(errno.ELOOP)}"):
        restore_step(checkpoints, 4)


def test_corrupt_older_checkpoint_is_deleted_normally(checkpoints):
    for name in ("_CHECKPOINT_METADATA", "record/metadata"):
        (checkpoints.directory / "2" / name).write_text("corrupt")
    save_steps(checkpoints, [6])
    assert list_entries(checkpoints) == ["4", "6"]


def test_checkpoint_marked_corrupt_is_never_deleted(checkpoints):
    checkpoints.mark_corrupt(4)
    save_steps(checkpoints, [4, 6, 8])
    assert list_entries(checkpoints) == ["4.damaged", "6", "8"]


def test_interrupted_deletion_leaves_no_listed_step(checkpoints, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        save_steps(checkpoints, [6])
    assert checkpoints.list_steps() == [4, 6]


def test_leftover_directories_are_deleted(checkpoints):
    for name in ("1/state", "0.old/state", "6.orbax-checkpoint-tmp/state", ".trash/2/state"):
        (checkpoints.directory / name).mkdir(parents=True)
    save_steps(checkpoints, [6])
    assert list_entries(checkpoints) == ["4", "6"]


def test_foreign_entries_are_retained(checkpoints):
    (checkpoints.directory / "best_3").mkdir()
    (checkpoints.directory / "1.txt").touch()
    save_steps(checkpoints, [6])
    assert list_entries(checkpoints) == ["1.txt", "4", "6", "best_3"]


@pytest.mark.parametrize("steps", [[6], [6, 8]])
def test_failed_write_raises(checkpoints, steps):
    message = f"Cannot write a checkpoint in '.*checkpoints': {os.strerror(errno.EFBIG)}"
    with limit_file_size(1 << 20), pytest.raises(FileAccessError, match=message):
        save_steps(checkpoints, steps, size=1 << 18)


def test_failed_write_deletes_no_checkpoint(checkpoints):
    with (
        limit_file_size(1 << 20),
        pytest.raises(FileAccessError),
        CheckpointWriter(checkpoints) as writer,
    ):
        writer.save(6, create_arrays(6, 1 << 18), METADATA)
        while True:
            writer.check_for_errors()
    assert checkpoints.list_steps() == [2, 4]


@pytest.mark.slow
def test_kill_during_save_leaves_only_complete_steps(checkpoints):
    process = start_process([sys.executable, "-m", __name__, checkpoints.directory])
    wait_until(lambda: (checkpoints.directory / "8.orbax-checkpoint-tmp").exists(), process)
    process.kill()
    wait_for_exit(process, -signal.SIGKILL)
    steps = checkpoints.list_steps()
    assert len(steps) >= 2
    for step in steps:
        expected = create_arrays(step, 1 << 22)
        assert_trees_equal(restore_step(checkpoints, step, expected), expected)


if __name__ == "__main__":
    save_steps(Checkpoints(epath.Path(sys.argv[1])), range(5, 100), size=1 << 22)
