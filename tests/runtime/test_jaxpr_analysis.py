import jax
import numpy as np

from temporal_jax.runtime import jaxpr_analysis


def test_peak_counts_only_live_values():
    def multiply_repeatedly(x, w):
        for _ in range(5):
            x = x @ w
        return x

    jaxpr = jax.make_jaxpr(multiply_repeatedly)(np.zeros((100, 10), "f"), np.zeros((10, 10), "f"))
    assert jaxpr_analysis.estimate_peak_bytes(jaxpr) == 2 * 4000
