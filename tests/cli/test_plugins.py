"""`--plugin`, on a run whose method and backbone come from a config file."""

import contextlib
import io
import json
import shlex

import numpy as np
import pytest

from temporal_jax.cli.main import main
from tests.helpers import user_code
from tests.reports.pages import Page


@pytest.fixture(scope="module")
def printed_commands(tmp_path_factory, videos):
    """The arguments of each command that `pretrain` suggests, by command name."""
    directory = tmp_path_factory.mktemp("plugin")
    with (
        user_code.write_config_file(directory / "my research.py") as file,
        contextlib.redirect_stdout(io.StringIO()) as stdout,
    ):
        flags = [f"--config={file}", f"--data={videos}", f"--workdir={directory / 'run'}"]
        assert main(["pretrain", *flags]) == 0
    commands = map(shlex.split, stdout.getvalue().splitlines()[1:])
    return {name: arguments for _, name, *arguments in commands}


@pytest.fixture(autouse=True)
def isolated_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    user_code.unregister_user_code()


@pytest.mark.parametrize("name", ["evaluate", "embed", "report"])
def test_missing_plugin_error_names_backbone_and_flag(name, printed_commands, capsys):
    arguments = [word for word in printed_commands[name] if not word.startswith("--plugin")]
    assert main([name, *arguments]) == 1
    error = capsys.readouterr().err
    assert "'mixer'" in error and "--plugin=FILE.py" in error


def test_evaluate_with_plugin(printed_commands, capsys):
    assert main(["evaluate", *printed_commands["evaluate"], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["test_videos"] == 6


def test_export_with_plugin_embeds_like_run(printed_commands, videos):
    run, plugin = printed_commands["evaluate"]
    assert main(["embed", *printed_commands["embed"]]) == 0
    user_code.unregister_user_code()
    assert main(["export", run, plugin, "--out=model"]) == 0
    user_code.unregister_user_code()
    assert main(["embed", "model", plugin, str(videos), "--out=exported.npz"]) == 0
    with np.load("embeddings.npz") as expected, np.load("exported.npz") as actual:
        assert expected["embeddings"].shape == (24, 5 * 8)  # The base config has grid pooling.
        np.testing.assert_array_equal(actual["embeddings"], expected["embeddings"])


@pytest.mark.slow
def test_report_with_plugin(printed_commands):
    assert main(["report", *printed_commands["report"], "--out=report.html"]) == 0
    page = Page("report.html")
    assert ["encoder.name", "mixer"] in page.rows and len(page.figures) == 3 and page.thumbnails
