import json

import pytest

import temporal_jax
from temporal_jax.cli.main import main
from tests.helpers import small_configs

OVERRIDES = small_configs.get_size_overrides("finetune_small") | {"encoder.name": "one_layer"}
COMMAND = ["dry-run", "--config=finetune_small"]
COMMAND += [f"--config.{key}={value}" for key, value in OVERRIDES.items()]


def test_counts_match_analytic_values(capsys):
    assert main([*COMMAND, "--devices=4", "--json"]) == 0
    costs = json.loads(capsys.readouterr().out)
    kernel, layer = 3 * 3 * 3 * 6, 6 * 101
    assert costs["parameters"] == kernel + 2 * 6 + layer + 101
    # A clip has 2x2x2 outputs. The convolution needs no gradient for its input.
    assert costs["flops_per_step"] == pytest.approx(2 * 8 * (2 * 8 * kernel + 3 * layer), rel=0.2)
    assert costs["bytes_sent_per_device"] == pytest.approx(1.5 * 4 * costs["parameters"], rel=0.1)


def test_table_has_loader_cores(capsys):
    assert main(COMMAND) == 0
    assert "Loader cores" in capsys.readouterr().out


def estimate_working_bytes(overrides):
    overrides = {"clip.size": 224, "encoder.name": "r2plus1d"} | overrides
    costs = temporal_jax.dry_run("finetune_small", overrides=overrides)
    return costs["bytes_per_device"]["working"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "max_ratio"), [({"encoder.remat": True}, 0.9), ({"train.accumulate": 4}, 0.3)]
)
def test_memory_option_lowers_estimate(overrides, max_ratio):
    assert estimate_working_bytes(overrides) < max_ratio * estimate_working_bytes({})
