import jax
import numpy as np
import pytest

from temporal_jax.layers.norm import TemporalGroupNorm

rng = np.random.default_rng(0)
X = (rng.normal(size=(4, 3, 2, 3, 3, 5)) + np.arange(3).reshape(3, 1, 1, 1, 1)).astype(np.float32)
SCALE, OFFSET = rng.normal(size=(2, 5)).astype(np.float32)
VARIABLES = {
    "params": {"scale": SCALE, "offset": OFFSET},
    "batch_stats": {"mean": np.full(5, 0.5, np.float32), "var": np.full(5, 4, np.float32)},
}


@pytest.mark.parametrize(("per_group", "axes"), [(True, (0, 2, 3, 4)), (False, (0, 1, 2, 3, 4))])
def test_training_equals_numpy(per_group, axes):
    layer = TemporalGroupNorm(train=True, per_group=per_group)
    y, updated = layer.apply(VARIABLES, X, mutable="batch_stats")
    mean, var = X.mean(axes, keepdims=True), X.var(axes, keepdims=True)
    np.testing.assert_allclose(y, (X - mean) / np.sqrt(var + 1e-5) * SCALE + OFFSET, atol=1e-4)
    for name, old, new in (("mean", 0.5, mean), ("var", 4, var)):
        expected = 0.9 * old + 0.1 * new.reshape(-1, 5).mean(0)
        np.testing.assert_allclose(updated["batch_stats"][name], expected, rtol=1e-5)


def test_inference_uses_running_averages():
    y = TemporalGroupNorm(train=False).apply(VARIABLES, X[:1, :1])
    np.testing.assert_allclose(y, (X[:1, :1] - 0.5) / 2 * SCALE + OFFSET, atol=1e-4)


def test_statistics_span_all_devices():
    actual = jax.pmap(lambda x: TemporalGroupNorm(True, "d").apply(VARIABLES, x), "d")(X[:, None])
    np.testing.assert_allclose(actual[:, 0], TemporalGroupNorm(True).apply(VARIABLES, X), atol=1e-4)
