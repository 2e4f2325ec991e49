import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from temporal_jax.runtime.compilation import enable_compilation_cache


@pytest.fixture
def cache_directory(tmp_path):
    options = {
        "jax_compilation_cache_dir": str(tmp_path),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    previous = {name: jax.config.values[name] for name in options}

    def apply_options(values):
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply_options(options)
    enable_compilation_cache()
    yield tmp_path
    apply_options(previous)


@pytest.mark.filterwarnings("error")
def test_truncated_cache_entry_is_replaced(cache_directory):
    sizes = []
    for _ in range(2):
        assert float(jax.jit(lambda x: 3 * x)(np.float32(2))) == 6
        (entry,) = cache_directory.glob("*-cache")
        sizes.append(entry.stat().st_size)
        entry.write_bytes(entry.read_bytes()[:20])
    assert min(sizes) > 20
