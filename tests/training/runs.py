"""Short pretraining runs that share one compiled step with `tests.helpers.commands`."""

import temporal_jax
from tests.helpers import small_configs
from tests.helpers.commands import read_metrics, restore_final_state

# Every kind of state: Adam's moments, both teachers and a memory bank.
OVERRIDES = small_configs.OVERRIDES | {
    "encoder.name": "one_layer",
    "cep.bank": "static",
    "cep.target": "lagged",
}
TIMING_KEYS = {"time", "videos_per_second", "data_wait_seconds", "data_wait_share"}


def train_run(workdir, data, callbacks=(), **overrides):
    overrides = OVERRIDES | small_configs.to_dotted_keys(overrides)
    return temporal_jax.pretrain(
        "cep_small", workdir=workdir, data=data, overrides=overrides, callbacks=callbacks
    )


def assert_runs_equal(actual, expected):
    """Compares the final states, and all logged metrics except those of timing and validation."""
    small_configs.assert_trees_equal(restore_final_state(actual), restore_final_state(expected))
    for row, expected_row in zip(read_metrics(actual), read_metrics(expected), strict=True):
        assert {key for key in row if row[key] != expected_row[key]} <= TIMING_KEYS
