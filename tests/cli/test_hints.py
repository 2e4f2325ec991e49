import logging
import shlex
import shutil
from pathlib import Path

import pytest

import temporal_jax
from data_pipelines.errors import ArgumentError
from temporal_jax import tasks
from temporal_jax.cli import hints
from temporal_jax.cli.main import create_parser, main
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from tests.helpers import small_configs

PRESETS = ("cep_small", "dpc_cep_small", "prp_small", "cvrl_small", "mixed")


@pytest.fixture
def data(videos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("spin", "fall"):
        shutil.copytree(videos / "train" / name, Path("my videos", name))
    return "my videos"


def run_suggested_command(message):
    program, *arguments = shlex.split(message.partition("Run: ")[2])
    assert program == "temporal-jax" and main(arguments) == 0


@pytest.mark.parametrize(
    ("command", "parameter", "expected"),
    [
        ("evaluate run", "max_unreadable", "Invalid. (--max-unreadable)"),
        ("evaluate run", "data.max_unreadable", "Invalid. (--max-unreadable)"),
        ("demo", "data.max_unreadable", "Invalid. (--config.data.max_unreadable)"),
        ("inspect videos", "data", "Invalid."),
    ],
)
def test_error_names_flag_of_its_command(command, parameter, expected):
    parser = create_parser().parse_args(command.split()).parser
    assert hints.describe_error(ArgumentError(parameter, "Invalid."), parser) == expected


@pytest.mark.parametrize("preset", small_configs.mark_slow_except(PRESETS, "cep_small"))
def test_suggested_store_replaces_coarse_store(preset, data, capsys):
    temporal_jax.prepare(data, out="coarse", overrides={"clip.size": 8, "clip.frames": 1})
    assert main(["pretrain", f"--config={preset}", "--data=coarse", "--workdir=run"]) == 1
    run_suggested_command(capsys.readouterr().err)
    config = parse_config(load_config(preset).values, {"data.path": "STORE"})
    assert tasks.create_task(config).compute_fingerprint().video_count == 6


@pytest.mark.slow
def test_suggested_store_keeps_splits(data):
    paths = sorted(path.relative_to(data) for path in Path(data).glob("*/*"))
    lines = [f"{p},{p.parent},{'train' if i % 3 else 'test'}" for i, p in enumerate(paths)]
    Path("my list.csv").write_text("\n".join(["path,label,split", *lines]))
    config = small_configs.create_config(data__path=data, data__splits="my list.csv")
    request = tasks.create_task(config).get_prepare_request()
    record = logging.makeLogRecord({"msg": "Training waits.", "prepare_request": request})
    run_suggested_command(hints.HintFormatter().format(record))
    task = tasks.create_task(small_configs.create_config(data__path="STORE"))
    assert (task.compute_fingerprint().video_count, len(task.dataset.test)) == (4, 2)
