"""Synchronized temporal-group normalization (Sync-TGN), and Sync-BN to compare it with."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from temporal_jax.layers.parameter_paths import matches_path


class TemporalGroupNorm(nn.Module):
    """Batch normalization whose statistics never mix the clips of a triplet.

    Each time group has its own mean and variance, over the batch, every axis between group and
    channel, and all devices. Scale, offset and running averages are shared, so the trained layer
    works on a single clip.

    Attributes:
        train: Normalize by the batch and update the running averages, instead of using them.
        axis_name: The mapped axis to synchronize over, if any.
        per_group: False pools the groups, which is Sync-BN.
        momentum: The decay rate of the running averages.
        frozen_parameters: If these patterns match the layer's scale, it uses and keeps its running
            averages in training too.
    """

    train: bool
    axis_name: str | None = None
    per_group: bool = True
    momentum: float = 0.9
    epsilon: float = 1e-5
    frozen_parameters: str = ""

    @property
    def uses_batch_statistics(self) -> bool:
        return self.train and not matches_path(self.frozen_parameters, (*self.path, "scale"))

    def __call__(self, x: Float[Array, "b g ... c"]) -> Float[Array, "b g ... c"]:
        return self.apply_norm(
            x.shape[-1],
            lambda _: (x, compute_moments(x, 2) if self.uses_batch_statistics else None),
        )

    @nn.compact
    def apply_norm(
        self, channels: int, compute_inputs: Callable[[Array], tuple[Array, Array | None]]
    ) -> Float[Array, "b g ... c"]:
        """Normalizes the array that `compute_inputs(scale)` returns first.

        Its second result is the `[b, g, 2, c]` moments to use, which may be those of another array.
        """
        scale = self.param("scale", nn.initializers.ones, (channels,), jnp.float32)
        offset = self.param("offset", nn.initializers.zeros, (channels,), jnp.float32)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_var = self.variable("batch_stats", "var", jnp.ones, channels)

        x, moments = compute_inputs(scale)
        if self.uses_batch_statistics:
            assert moments is not None
            moments = moments.mean(0) if self.per_group else moments.mean((0, 1))[None]
            if self.axis_name is not None:
                moments = lax.pmean(moments, self.axis_name)
            mean, mean_square = jnp.unstack(moments, axis=1)
            var = jnp.maximum(mean_square - jnp.square(mean), 0.0)
            if self.is_mutable_collection("batch_stats") and not self.is_initializing():
                for running, new in ((running_mean, mean), (running_var, var)):
                    running.value += (1 - self.momentum) * (new.mean(0) - running.value)
            mean, var = (jnp.expand_dims(part, range(1, x.ndim - 2)) for part in (mean, var))
        else:
            mean, var = running_mean.value, running_var.value
        # In this form the gradient needs `x` alone, and no centered copy of it.
        gain = scale * lax.rsqrt(var + self.epsilon)
        return (x * gain + (offset - mean * gain)).astype(x.dtype)


def compute_moments(x: jax.Array, start_axis: int) -> Float[Array, "... 2 c"]:
    """Returns each channel's mean and mean square, over the axes from `start_axis` on."""
    flat = lax.collapse(x.astype(jnp.float32), start_axis, x.ndim - 1)
    return jnp.stack([flat.mean(start_axis), jnp.square(flat).mean(start_axis)], start_axis)
