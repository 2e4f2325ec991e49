"""Two processes of two devices each give the results of one process."""

import pickle
import sys

import jax
import numpy as np
import pytest

from tests.distributed import equivalence
from tests.helpers import small_configs
from tests.helpers.commands import ROOT, start_process, wait_for_exit

pytestmark = pytest.mark.slow


def assert_close(expected, actual):
    np.testing.assert_allclose(actual, expected, atol=1e-5 + 2e-3 * np.abs(expected).max())


@pytest.fixture(scope="module")
def process_results(tmp_path_factory, videos):
    directory = tmp_path_factory.mktemp("processes")
    command = sys.executable, "-m", equivalence.__name__, videos, directory
    wait_for_exit(start_process([ROOT / "launch/local.sh", 2, 2, *command]), timeout=900)
    return [pickle.loads((directory / f"process{index}").read_bytes()) for index in range(2)]


@pytest.mark.parametrize("preset", small_configs.VARIANTS)
def test_step_equals_one_device(preset, process_results):
    first, second = (results[preset] for results in process_results)
    jax.tree.map(assert_close, equivalence.run_train_step(preset, jax.devices()[:1]), first)
    small_configs.assert_trees_equal(first, second)


def test_workflow_equals_one_process(process_results, videos, tmp_path):
    expected_arrays, expected_scores = equivalence.run_workflow(videos, tmp_path)
    for arrays, scores in (results["workflow"] for results in process_results):
        jax.tree.map(assert_close, expected_arrays, arrays)
        assert scores == expected_scores
