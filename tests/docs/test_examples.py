"""Runs every example of the README and the manual, outside the checkout."""

import json
import shutil
from pathlib import Path

import pytest

import temporal_jax
from tests.docs import examples

pytestmark = pytest.mark.slow

PAGES_WITH_EXAMPLES = [page for page in examples.PAGES if examples.read_examples(page)]
# Release 0.4.0's page on custom methods, unchanged.
EARLIER_METHOD_PAGE = Path(__file__).with_name("own_method_0_4.txt")


@pytest.fixture(scope="module")
def pretrained_run(videos, tmp_path_factory):
    run = tmp_path_factory.mktemp("pretrained")
    with examples.reduce_workloads():
        temporal_jax.pretrain("cep_small", data=videos, workdir=run)
    return run


@pytest.fixture
def runner(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = examples.ExampleRunner(tmp_path_factory.mktemp("stubs"))
    with examples.reduce_workloads(), runner.isolate_user_code():
        yield runner


def write_ucf101_layout(videos):
    shutil.copytree(videos / "train", "UCF-101")
    paths = sorted(path.relative_to("UCF-101") for path in Path("UCF-101").glob("*/*.mp4"))
    test_paths = paths[::3]
    lists = Path("ucfTrainTestlist")
    lists.mkdir()
    (lists / "trainlist02.txt").write_text("".join(f"{p}\n" for p in paths if p not in test_paths))
    (lists / "testlist02.txt").write_text("".join(f"{path}\n" for path in test_paths))


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.stem)
def test_page_examples_succeed(page, runner, videos, pretrained_run):
    """Fails on an exception from a Python block, or a nonzero exit status from a command."""
    shutil.copytree(videos, "videos")
    write_ucf101_layout(videos)
    Path("launch").symlink_to(examples.ROOT / "launch")
    if "--workdir=runs/cep" not in page.read_text(encoding="utf-8"):
        shutil.copytree(pretrained_run, "runs/cep")
    for block in examples.read_examples(page):
        runner.run_block(block)


@pytest.mark.parametrize("has_cep", [False, True])
def test_method_example_of_release_0_4_trains(runner, videos, has_cep):
    method, command, config_with_cep = examples.read_examples(EARLIER_METHOD_PAGE)
    Path("VIDEOS").symlink_to(videos)
    Path("arrow.py").write_text(method.source + (config_with_cep.source if has_cep else ""))
    runner.run_block(command)

    metrics = json.loads(Path("RUN/metrics.jsonl").read_text().splitlines()[-1])
    assert ("cep_pretext_accuracy" in metrics) == has_cep
    assert has_cep or metrics["loss"] == pytest.approx(2 * metrics["loss_direction"])
    assert temporal_jax.load("RUN").step == metrics["step"]
