import contextlib
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import temporal_jax
from temporal_jax.cli.main import main
from tests.helpers import commands, small_configs
from tests.reports.pages import Page

EXECUTABLE = Path(sys.executable).with_name("temporal-jax")
FLAGS = [f"--config.{k}={v}" for k, v in small_configs.get_size_overrides("auto").items()]
LEAK_WARNING = "copies of held-out"
MAIN_WITHOUT_JAX = """
import sys
sys.modules["jax"] = None  # Importing it now raises.
from temporal_jax.cli.main import main
sys.exit(main())
"""


class Demo(NamedTuple):
    run: Path
    stdout: str
    stderr: str


@pytest.fixture(scope="module")
def demo(tmp_path_factory, videos):
    """A run with a relative --workdir."""
    directory = tmp_path_factory.mktemp("demo")
    with (
        contextlib.chdir(directory),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        status = main(["demo", f"--data={videos}", "--workdir=my run", *FLAGS])
    assert status == 0, stderr.getvalue()
    return Demo(directory / "my run", stdout.getvalue(), stderr.getvalue())


@pytest.fixture(scope="module")
def leaky_videos(tmp_path_factory, videos):
    data = shutil.copytree(videos, tmp_path_factory.mktemp("leaky") / "videos")
    shutil.copy(next(data.glob("test/spin/*")), data / "train/spin/copy.mp4")
    return data


def test_demo_prints_scores(demo):
    assert "fitted on 18 videos, scored on 6 (test)" in demo.stdout and "untrained" in demo.stdout


def test_demo_writes_explorer_page(demo):
    assert (
        "my run/explorer/index.html" in demo.stdout and (demo[0] / "explorer/index.html").exists()
    )


def test_demo_prints_next_steps(demo):
    assert "my run/report.html" in demo.stdout and "embed 'my run'" in demo.stdout


def test_demo_prints_progress_to_stderr(demo):
    assert "6/6" in demo.stderr and "6/6" not in demo.stdout


def test_demo_report_has_printed_scores(demo):
    rows = [" ".join(row).split() for row in Page(demo.run / "report.html").rows]
    lines = [line.split() for line in demo.stdout.splitlines() if "[" in line]
    assert lines and all(line in rows for line in lines)


def test_demo_report_has_figures(demo):
    page = Page(demo.run / "report.html")
    # Few labels, curves and examples; six queries with five neighbors each.
    assert (len(page.figures), len(page.thumbnails)) == (3, 6 * 6)


@pytest.mark.slow
def test_demo_scores_unlabeled_videos_by_retrieval(videos, tmp_path):
    (tmp_path / "flat").mkdir()
    for video in videos.glob("test/*/*.mp4"):
        shutil.copy(video, tmp_path / "flat")
    command = [EXECUTABLE, "demo", "--data=flat", *FLAGS]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "Clip matching" in result.stdout and "among 6 " in result.stdout, result.stderr
    assert len(list(tmp_path.glob("runs/demo-*/report.html"))) == 1


def test_evaluate_rejects_unlabeled_videos(demo, videos, capsys):
    assert main(["evaluate", str(demo.run), f"--data={videos / 'train/spin'}"]) == 1
    assert "one directory per class" in capsys.readouterr().err


@pytest.mark.slow
def test_run_finds_data_from_another_directory(videos, tmp_path, monkeypatch):
    monkeypatch.chdir(videos.parent)
    overrides = small_configs.AUTOENCODER_OVERRIDES | {"train.steps": 1}
    temporal_jax.pretrain("mixed", data=videos.name, workdir=tmp_path, overrides=overrides)
    monkeypatch.chdir(tmp_path)
    assert len(temporal_jax.load(".").config.open_dataset().train) == 18


def test_pretrain_accepts_finished_run(demo, videos, capsys):
    arguments = ["--config=auto", f"--data={videos}", f"--workdir={demo.run}"]
    assert main(["pretrain", *arguments, *FLAGS]) == 0
    assert capsys.readouterr().out.startswith("Trained to step 6.")


def test_evaluate_json_matches_demo(demo, videos, tmp_path, capsys):
    data = shutil.copytree(videos, tmp_path / "data")
    (data / "test/spin/bad.mp4").touch()
    assert main(["evaluate", str(demo.run), f"--data={data}", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["test_videos"], scores["unreadable_videos"]) == (6, 1)
    rows = [
        re.findall(r"([-+\d.]+) \[", line) for line in demo.stdout.splitlines() if "top-1" in line
    ]
    for key, row in zip(["linear_top1", "knn_top1"], rows, strict=True):
        trained, untrained, gain = scores[key], scores["untrained"][key], scores["gain"][key]
        assert row == [f"{trained:.1f}", f"{untrained:.1f}", f"{gain:+z.1f}"]


def test_embed_matches_python_api(demo, videos, tmp_path):
    single, out = next(videos.glob("train/spin/*")), tmp_path / "new" / "e.npz"
    assert main(["embed", str(demo.run), str(single), str(videos / "test"), f"--out={out}"]) == 0
    with np.load(out, allow_pickle=False) as arrays:
        assert arrays["paths"].tolist() == [str(single), *sorted(map(str, videos.glob("test/*/*")))]
        expected = temporal_jax.load(demo.run).embed(arrays["paths"])
        np.testing.assert_array_equal(arrays["embeddings"], expected)


def test_embed_writes_readable_rows_before_failing(demo, videos, tmp_path, capsys):
    good, bad, out = next(videos.glob("test/*/*")), tmp_path / "bad.mp4", tmp_path / "e.npz"
    bad.touch()
    assert main(["embed", str(demo.run), str(bad), str(good), f"--out={out}"]) == 1
    assert "1 of 2 videos are unreadable" in capsys.readouterr().err
    with np.load(out) as arrays:
        assert arrays["paths"].tolist() == [str(good)] and len(arrays["embeddings"]) == 1


def test_predict_prints_readable_rows_before_failing(videos, tmp_path, capsys):
    run, good = commands.ROOT / "tests/formats/3/finetuned", next(videos.glob("test/*/*"))
    (tmp_path / "bad.mp4").touch()
    assert (
        main(["predict", str(run), str(tmp_path / "bad.mp4"), str(good), "--top=2", "--json"]) == 1
    )
    out, err = capsys.readouterr()
    first, second = map(json.loads, out.splitlines())
    assert first["path"] == second["path"] == str(good) and "1 of 2 videos" in err
    assert (
        first["probability"] == pytest.approx(1 - second["probability"])
        and first["probability"] >= 0.5
    )


def test_dry_run_text_matches_json(capsys):
    assert main(["dry-run", "--config=mixed", "--json"]) == 0
    cost = json.loads(capsys.readouterr().out)
    assert main(["dry-run", "--config=mixed"]) == 0
    expected = {f"{cost['parameters']:,}", f"{cost['loader_cores']['files']:,.1f}"}
    assert expected <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    "command",
    [
        "inspect VIDEOS --sheet=",
        "pretrain --config=auto --data=VIDEOS --workdir=run FLAGS",
        "evaluate RUN --data=VIDEOS",
        "report RUN RUN --data=VIDEOS --out=report.html",
        *(
            pytest.param(command, marks=pytest.mark.slow)
            for command in (
                "demo --data=VIDEOS FLAGS",
                "finetune RUN --data=VIDEOS --workdir=run --config.train.steps=2",
                "sweep --config=auto --data=VIDEOS --workdir=sweep --seeds=0,1 FLAGS",
            )
        ),
    ],
    ids=lambda command: command.split()[0],
)
@pytest.mark.slow
def test_command_warns_once_about_leaks(command, demo, leaky_videos, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    Path("VIDEOS").symlink_to(leaky_videos)
    Path("RUN").symlink_to(demo.run)
    assert main(command.replace("FLAGS", " ".join(FLAGS)).split()) == 0
    assert caplog.text.count(LEAK_WARNING) == 1


@pytest.mark.slow
def test_compilation_cache_is_in_user_cache_directory(videos, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")  # Fast compilations are not cached.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    run = commands.ROOT / "tests/formats/2/run"
    command = [EXECUTABLE, "embed", run, videos / "test", f"--out={tmp_path}/e.npz"]
    subprocess.run(command, check=True, timeout=300)
    assert list(tmp_path.glob("temporal-jax/compiled/*-cache"))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--help", " pretrain "),
        ("embed --help", "--plugin"),
        ("presets", "\ncep_small "),
        ("presets cep_paper", "\n--config.cep.target_lag=5000\n"),
    ],
)
def test_command_does_not_import_jax(command, expected):
    arguments = [sys.executable, "-c", MAIN_WITHOUT_JAX, *command.split()]
    assert expected in subprocess.check_output(arguments, text=True)


@pytest.mark.parametrize(
    "command",
    [
        "embed RUN VIDEOS --out=output.npz",
        "inspect VIDEOS --sheet=output.png",
        "report EMPTY_RUN --out=output.html",
    ],
)
def test_command_replaces_only_its_own_output(command, demo, videos, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("EMPTY_RUN").mkdir()
    shutil.copy(demo.run / "run.json", "EMPTY_RUN")
    np.savez("output.npz", paths=["a.mp4"], embeddings=np.ones((1, 2), np.float32))
    Image.new("RGB", (8, 8)).save("output.png")
    Path("output.html").write_text("<title>Notes</title>")
    paths = {"RUN": str(demo.run), "VIDEOS": str(videos / "test" / "spin")}
    arguments, output = [paths.get(w, w) for w in command.split()], Path(command.split("=")[1])
    foreign = output.read_bytes()
    assert main(arguments) == 1 and "--overwrite" in capsys.readouterr().err
    assert output.read_bytes() == foreign
    assert main([*arguments, "--overwrite"]) == 0 and output.read_bytes() != foreign
    assert main(arguments) == 0
