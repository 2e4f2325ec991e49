import os
from pathlib import Path

import jax
import pytest

from data_pipelines import synthetic

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
# Compiling takes nearly all of the time. `.ci/check-wheel` runs the commands optimised as usual.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(pytestconfig):
    """Shares compiled programs among workers, the commands that they start, and later sessions."""
    directory = str(pytestconfig.cache.mkdir("compiled"))
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"
    os.environ["JAX_COMPILATION_CACHE_DIR"] = directory


@pytest.fixture(scope="session", autouse=True)
def user_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Six classes, with three training videos and one test video each."""
    directory = tmp_path_factory.mktemp("videos")
    synthetic.write_dataset(directory, train=3, test=1)
    return directory


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("TEMPORAL_JAX_TEST_DATA"):
        pytest.skip("TEMPORAL_JAX_TEST_DATA is not set")
    return Path(os.environ["TEMPORAL_JAX_TEST_DATA"])
