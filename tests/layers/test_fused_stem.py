import flax.linen as nn
import jax
import numpy as np
import pytest

from temporal_jax.layers.convolution import fused_stem
from temporal_jax.layers.convolution.conv import Conv
from temporal_jax.layers.norm import TemporalGroupNorm
from temporal_jax.layers.pool import max_pool3d
from tests.helpers.small_configs import create_random_arrays

POOL = (3, 3, 3), (2, 2, 2)


class Stem(nn.Module):
    fused: bool
    train: bool

    @nn.compact
    def __call__(self, x):
        conv, norm = Conv(4, (3, 3, 3), (1, 2, 2)), TemporalGroupNorm(self.train)
        if self.fused:
            return fused_stem.apply_pooled_stem(x, conv, norm, *POOL)
        return max_pool3d(norm(conv(x)), *POOL)


@pytest.mark.parametrize(
    ("train", "size"),
    [(True, 10), *(pytest.param(train, 256, marks=pytest.mark.slow) for train in (True, False))],
)
def test_fused_stem_equals_separate_layers(train, size):
    """`scale` has both signs. At `size=256` the clips are processed in chunks."""
    x = np.random.default_rng(0).normal(1, size=(2, 3, 3, size, size, 1)).astype(np.float32)
    variables = create_random_arrays(jax.eval_shape(Stem(False, train).init, jax.random.key(0), x))
    variables["params"]["TemporalGroupNorm_0"]["scale"] *= np.float32([1, -1, -1, 1])

    def compute_gradients(fused):
        def compute_loss(params):
            y, stats = Stem(fused, train).apply(
                variables | {"params": params}, x, mutable="batch_stats"
            )
            return jax.numpy.sin(y).mean(), (y, stats)

        return jax.jit(jax.grad(compute_loss, has_aux=True))(variables["params"])

    for actual, expected in zip(
        *(jax.tree.leaves(compute_gradients(f)) for f in (True, False)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-3 * abs(expected).max())
