import pytest

from data_pipelines.errors import UserError
from temporal_jax.cli.main import main
from temporal_jax.training import limits
from temporal_jax.training.replication import ReplicatedStep
from tests.helpers import small_configs
from tests.training.runs import train_run


@pytest.mark.parametrize(
    "command",
    [["pretrain", "--config=cvrl_small"], ["finetune"], ["sweep", "--config=cvrl_small"]],
    ids=lambda command: command[0],
)
@pytest.mark.parametrize("override", ["train.batch_size=100000000", "encoder.width=10000"])
def test_oversized_config_is_rejected_before_writing(command, override, videos, tmp_path, capsys):
    flags = [f"--data={videos}", f"--workdir={tmp_path / 'run'}", f"--config.{override}"]
    assert main([*command, *flags]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert message.startswith("error: A step needs at least") and override in message
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("command", [["pretrain", "--config=cvrl_small"], ["finetune"]])
def test_memory_is_checked_before_opening_data(command, tmp_path, capsys):
    flags = [f"--data={tmp_path / 'absent'}", f"--workdir={tmp_path / 'run'}"]
    assert main([*command, *flags, "--config.train.batch_size=100000000"]) == 1
    assert "A step needs at least" in capsys.readouterr().err


def test_compiled_memory_estimate_is_checked(videos, tmp_path, monkeypatch):
    monkeypatch.setattr(ReplicatedStep, "compile_step", lambda *_: 10**15)
    with pytest.raises(UserError, match="A step needs at least 1,000,000"):
        train_run(tmp_path, videos)


@pytest.mark.parametrize(
    ("batch_size", "accumulate", "device_count", "message"),
    [(6, 1, 4, "multiple of 4, such as 8"), (8, 8, 1, "train.accumulate to at most 4")],
)
def test_invalid_batch_size_names_remedy(batch_size, accumulate, device_count, message):
    config = small_configs.create_config(train__batch_size=batch_size, train__accumulate=accumulate)
    with pytest.raises(UserError, match=message):
        limits.check_batch_size(config.train, device_count)
