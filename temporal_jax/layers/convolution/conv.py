"""The convolution that every video encoder uses."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from temporal_jax.layers.convolution import accelerator, cpu, cpu_planner, gpu
from temporal_jax.layers.convolution.accelerator import GPU_PLATFORMS, LAYOUT
from temporal_jax.layers.convolution.patches import Shape3D


def native_conv3d(x: jax.Array, kernel: jax.Array, strides: Shape3D) -> jax.Array:
    """Applies `lax.conv_general_dilated`, with the padding of `conv3d`."""
    padding = [(size // 2, size // 2) for size in kernel.shape[:3]]
    return lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=LAYOUT)


@functools.partial(jax.jit, static_argnames="strides")  # Layers of equal shape share one trace.
def conv3d(
    x: Float[Array, "clips t h w c"],
    kernel: Float[Array, "kt kh kw c o"],
    strides: Shape3D = (1, 1, 1),
) -> Float[Array, "clips t2 h2 w2 o"]:
    """Convolves with an odd kernel, padding each axis by half the kernel at both ends."""
    if not all(size % 2 for size in kernel.shape[:3]) or kernel.shape[3] != x.shape[-1]:
        raise ValueError(f"kernel needs odd sizes and {x.shape[-1]} channels, got {kernel.shape}.")
    if jax.export.is_symbolic_dim(x.shape[0]):  # The CPU lowering needs a static clip count.
        return native_conv3d(x, kernel, strides)
    plan = cpu_planner.select_plan(x.shape, kernel.shape, strides)
    lowerings = {"cpu": functools.partial(cpu.convolve, plan=plan)}
    if accelerator.needs_alignment(kernel.shape):
        aligned = functools.partial(accelerator.convolve, strides=strides)
        lowerings |= dict.fromkeys([*GPU_PLATFORMS, "tpu"], aligned)
        if accelerator.has_few_channels(x.shape[-1]):
            folded = functools.partial(gpu.convolve, strides=strides)
            lowerings |= dict.fromkeys(GPU_PLATFORMS, folded)
    native = functools.partial(native_conv3d, strides=strides)
    return lax.platform_dependent(x, kernel, default=native, **lowerings)


class Conv(nn.Module):
    """A 3D convolution without bias, in the input's dtype, with float32 weights."""

    features: int
    size: Shape3D
    strides: Shape3D = (1, 1, 1)

    def __call__(self, x: Float[Array, "... t h w c"]) -> Float[Array, "... t2 h2 w2 o"]:
        y = conv3d(x.reshape(-1, *x.shape[-4:]), self.get_kernel(x), self.strides)
        return y.reshape(*x.shape[:-4], *y.shape[1:])

    @nn.compact
    def get_kernel(self, x: Float[Array, "... c"]) -> Float[Array, "kt kh kw c o"]:
        init = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
        shape = *self.size, x.shape[-1], self.features
        return self.param("kernel", init, shape, jnp.float32).astype(x.dtype)


class ConvUnit(nn.Module):
    """A convolution, the normalization that `norm` constructs, and a ReLU."""

    features: int
    size: Shape3D
    norm: Callable[..., nn.Module]
    strides: Shape3D = (1, 1, 1)

    @nn.compact
    def __call__(self, x: Float[Array, "... t h w c"]) -> Float[Array, "... t2 h2 w2 o"]:
        x = Conv(self.features, self.size, self.strides, name="conv")(x)
        return nn.relu(self.norm(name="norm")(x))
