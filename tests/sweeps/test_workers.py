"""Sweeps in several processes."""

import sys

import pytest

import temporal_jax
from tests.data_pipelines.processes import is_running, list_children, wait_until
from tests.helpers import commands, user_code
from tests.reports.pages import Page
from tests.sweeps.sample_rows import read_results

pytestmark = pytest.mark.slow
SCRIPT = """
if __name__ == "__main__":
    import sys

    import temporal_jax

    grid = {"seed": [0], "arrow.weight": [1.0, 2.0]}
    temporal_jax.sweep(get_config(), data=sys.argv[1], workdir=sys.argv[2], grid=grid, jobs=2)
"""


def list_scored_weights(directory):
    return sorted({row["arrow.weight"] for row in read_results(directory) if row["accuracy"]})


def test_workers_run_code_of_config_file(videos, tmp_path):
    grid = {"seed": [0], "arrow.weight": [1.0, 2.0]}
    with user_code.write_config_file(tmp_path / "research.py") as file:
        temporal_jax.sweep(file, data=videos, workdir=tmp_path / "sweep", grid=grid, jobs=2)
        page = Page(temporal_jax.report(tmp_path / "sweep"))
    assert list_scored_weights(tmp_path / "sweep") == ["1", "2"]
    assert "arrow.weight=2.0" in [row[0] for row in page.rows] and page.thumbnails


def run_script(arguments, videos, workdir):
    commands.wait_for_exit(commands.start_process([sys.executable, *arguments, videos, workdir]))
    return list_scored_weights(workdir)


def test_workers_run_script_with_string_annotations(videos, tmp_path):
    (tmp_path / "script.py").write_text(user_code.SOURCE + SCRIPT)
    assert run_script([tmp_path / "script.py"], videos, tmp_path / "sweep") == ["1", "2"]


def test_workers_run_main_module_without_source(videos, tmp_path):
    source = user_code.SOURCE.replace("from __future__ import annotations", "") + SCRIPT
    assert run_script(["-c", source], videos, tmp_path / "sweep") == ["1", "2"]


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_workers_exit_with_parent(videos, tmp_path):
    with user_code.write_config_file(tmp_path / "research.py") as file:
        flags = [f"--config={file}", f"--data={videos}", f"--workdir={tmp_path / 'sweep'}"]
        flags += ["--seeds=0,1", "--jobs=2", "--config.train.steps=1000000"]
    with commands.start_process([*commands.COMMAND, "sweep", *flags]) as process:
        try:
            commands.wait_until(lambda: len(list(tmp_path.glob("*/runs/*/run.json"))) == 2, process)
            children = list_children(process.pid)
        finally:
            process.kill()
        assert len(children) >= 2
        assert wait_until(lambda: not any(map(is_running, children)))
