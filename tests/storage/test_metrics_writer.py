import pytest
from etils import epath

from data_pipelines.errors import FileAccessError, UserError
from temporal_jax.storage.metrics_writer import MetricsWriter, read_metrics


@pytest.fixture
def file(tmp_path):
    return epath.Path(tmp_path, "metrics.jsonl")


def write_steps(file, start_step, end_step):
    with MetricsWriter(file, file.parent / "tensorboard", start_step) as writer:
        for step in range(start_step + 1, end_step + 1):
            writer.write_metrics(step, {"start": start_step})


def test_resuming_drops_later_rows(file):
    write_steps(file, 0, 4)
    write_steps(file, 2, 3)
    assert [(row["step"], row["start"]) for row in read_metrics(file)] == [(1, 0), (2, 0), (3, 2)]


def test_truncated_last_line_is_ignored(file):
    file.write_text('{"step": 1}\n{"step": 2, "ti')
    assert read_metrics(file) == [{"step": 1}]


def test_corrupt_line_is_named(file):
    file.write_bytes(b'{"step": 1}\n\xff\0\n{"step": 3}\n')
    with pytest.raises(UserError, match=r"Line 2 of '.*metrics\.jsonl'"):
        read_metrics(file)


def test_write_error_names_file(file):
    with MetricsWriter(file, file.parent / "tensorboard", 0) as writer:
        file.unlink()
        file.mkdir()
        with pytest.raises(FileAccessError, match=r"Cannot write '.*metrics\.jsonl'"):
            writer.write_metrics(1, {})
