"""`gs://` paths, tested with the default gcsfs file system against an emulator on loopback."""

import socket
import subprocess
import sys
import time
import uuid

import fsspec
import numpy as np
import pytest
from gcsfs.extended_gcsfs import ExtendedGcsFileSystem

import temporal_jax
from data_pipelines import file_io, lock
from data_pipelines.errors import UserError
from temporal_jax.cli.main import main
from temporal_jax.storage.checkpoints import COMMIT_FILE
from temporal_jax.storage.run_directory import RunDirectory
from tests.helpers import small_configs
from tests.helpers.commands import create_pretrain_arguments, restore_final_state

pytestmark = pytest.mark.slow

BUCKET = "gs://bucket"
# Readers keep their downloads open, so the emulator must serve requests concurrently.
EMULATOR_SCRIPT = """
import http.server, sys
from gcp_storage_emulator.server import create_server

http.server.HTTPServer = http.server.ThreadingHTTPServer
server = create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="bucket")
server.start()
print("ready", flush=True)
sys.stdin.read()
server.stop()
"""


def reject_control_api(filesystem):
    pytest.fail("gcsfs requested a Storage Control client, which the emulator does not serve.")


@pytest.fixture(scope="module", autouse=True)
def emulator():
    """Starts the emulator, and makes it the endpoint of every Cloud Storage client."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-c", EMULATOR_SCRIPT, str(port)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        assert process.stdout.readline() == b"ready\n"
        for name in ("STORAGE_EMULATOR_HOST", "CLOUD_STORAGE_EMULATOR_ENDPOINT"):
            patch.setenv(name, f"http://127.0.0.1:{port}")
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"):
            patch.setenv(name, f"127.0.0.1:{port}")
        patch.setenv("NO_GCE_CHECK", "true")
        for protocol in ("gs", "gcs"):
            patch.setitem(fsspec.config.conf, protocol, {"token": "anon"})
        patch.setattr(ExtendedGcsFileSystem, "_get_control_plane_client", reject_control_api)
        patch.setattr(lock, "_RENEWAL_SECONDS", 0.3)
        yield


def create_bucket_path():
    return file_io.resolve_path(f"{BUCKET}/{uuid.uuid4().hex}")


def prepare_store(videos, store):
    temporal_jax.prepare(videos / "test", out=store, overrides={"clip.size": 16, "clip.frames": 2})
    return store


def train_run(store, run, step_count):
    overrides = {"train__steps": step_count, "optimizer__schedule": "constant"}
    assert main(create_pretrain_arguments(store, run, **overrides)) == 0
    return run


def list_checkpoints(run):
    return sorted(entry.name for entry in (run / "checkpoints").iterdir())


@pytest.fixture(scope="module")
def local_store(videos, tmp_path_factory):
    return prepare_store(videos, tmp_path_factory.mktemp("local") / "store")


@pytest.fixture(scope="module")
def local_run(local_store):
    return train_run(local_store, local_store.parent / "run", 8)


@pytest.fixture(scope="module")
def bucket_store(videos):
    return prepare_store(videos, create_bucket_path())


@pytest.fixture(scope="module")
def resumed_run(bucket_store):
    """A run in the bucket that was trained for 4 steps and then resumed to step 8."""
    return train_run(bucket_store, train_run(bucket_store, create_bucket_path(), 4), 8)


def test_default_filesystem_is_used():
    assert type(fsspec.filesystem("gcs")) is ExtendedGcsFileSystem


def test_upload_keeps_trailing_carriage_return(tmp_path):
    (tmp_path / "file").write_bytes(b"content\r")
    file_io.upload_staged(tmp_path / "file", path := create_bucket_path())
    assert path.read_bytes() == b"content\r"


def test_store_lists_all_videos(bucket_store):
    assert len(temporal_jax.list_videos(bucket_store)) == 6


def test_directory_without_store_is_rejected(resumed_run):
    with pytest.raises(UserError, match="not a prepared store"):
        temporal_jax.list_videos(resumed_run)


def test_resumed_run_equals_local_run(resumed_run, local_run):
    small_configs.assert_trees_equal(
        restore_final_state(resumed_run), restore_final_state(local_run)
    )


def test_old_checkpoints_are_deleted(resumed_run):
    assert list_checkpoints(resumed_run) == ["6", "8"]


def test_metrics_are_uploaded(resumed_run):
    assert len((resumed_run / "metrics.jsonl").read_text().splitlines()) == 8


def test_tensorboard_events_are_uploaded(resumed_run):
    assert list(RunDirectory(resumed_run).tensorboard_directory.iterdir())


def test_partial_checkpoint_is_replaced(bucket_store, local_run):
    run = train_run(bucket_store, create_bucket_path(), 4)
    file_io.write_text_atomically(run / "checkpoints/6/state/partial", "interrupted upload")
    train_run(bucket_store, run, 8)
    assert not (run / "checkpoints/6/state/partial").exists()
    small_configs.assert_trees_equal(restore_final_state(run), restore_final_state(local_run))


def test_corrupt_checkpoint_is_retrained(bucket_store, local_run):
    run = train_run(bucket_store, create_bucket_path(), 8)
    file_io.write_text_atomically(run / "checkpoints/8/record/metadata", "corrupt")
    train_run(bucket_store, run, 8)
    small_configs.assert_trees_equal(restore_final_state(run), restore_final_state(local_run))
    assert len((run / "metrics.jsonl").read_text().splitlines()) == 8


def test_failed_upload_of_last_checkpoint_raises(bucket_store, monkeypatch, capsys):
    run, upload_staged = train_run(bucket_store, create_bucket_path(), 4), file_io.upload_staged

    def fail_commit(staged, path):
        if path.name == COMMIT_FILE:
            raise ConnectionResetError
        upload_staged(staged, path)

    monkeypatch.setattr(file_io, "upload_staged", fail_commit)
    overrides = {"train__steps": 6, "optimizer__schedule": "constant"}
    assert main(create_pretrain_arguments(bucket_store, run, **overrides)) == 1
    assert "Cannot write a checkpoint in 'gs://" in capsys.readouterr().err
    assert list_checkpoints(run) == ["2", "4"]


def test_training_creates_no_local_files(bucket_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train_run(bucket_store, create_bucket_path(), 2)
    assert not list(tmp_path.iterdir())


def test_expired_lock_is_acquired():
    directory = create_bucket_path()
    file_io.write_text_atomically(directory / ".lock", "killed job")
    with lock.acquire_lock(directory):
        assert "killed job" not in (directory / ".lock").read_text()


def test_held_lock_rejects_second_job():
    directory = create_bucket_path()
    with lock.acquire_lock(directory) as check_lock:
        with pytest.raises(UserError, match="Another job"), lock.acquire_lock(directory):
            pass
        check_lock()


def test_lost_lock_is_detected():
    directory = create_bucket_path()
    with lock.acquire_lock(directory) as check_lock:
        # Retry, because a concurrent renewal can overwrite the file.
        while (directory / ".lock").read_text() != "other job":
            file_io.write_text_atomically(directory / ".lock", "other job")
            time.sleep(2 * lock._RENEWAL_SECONDS)
        with pytest.raises(UserError, match="Another job"):
            check_lock()


def test_export_equals_local_run(resumed_run, bucket_store, local_run, local_store):
    export = temporal_jax.export(resumed_run, out=create_bucket_path())
    expected = temporal_jax.load(local_run).embed(local_store)
    np.testing.assert_array_equal(temporal_jax.load(export).embed(bucket_store), expected)


def test_embed_writes_to_bucket(resumed_run, bucket_store):
    output_file = create_bucket_path() / "embeddings.npz"
    assert main(["embed", str(resumed_run), str(bucket_store), f"--out={output_file}"]) == 0
    assert output_file.exists()
