import functools

import jax
import numpy as np
import pytest

from temporal_jax.layers.convolution import accelerator, cpu, cpu_planner
from temporal_jax.layers.convolution.conv import conv3d, native_conv3d

# Input, kernel and strides: stems, blocks and shortcuts, on odd sizes and very short clips.
CASES = [
    ((2, 8, 13, 10, 3), (7, 7, 7, 3, 4), (1, 2, 2)),
    ((2, 5, 14, 9, 3), (3, 7, 7, 3, 4), (1, 4, 4)),
    ((3, 4, 5, 6, 16), (3, 3, 3, 16, 5), (1, 1, 1)),
    ((2, 2, 3, 3, 2), (7, 3, 1, 2, 3), (1, 1, 1)),
    ((2, 1, 2, 1, 4), (3, 3, 3, 4, 3), (1, 1, 1)),
    ((2, 5, 7, 6, 4), (3, 3, 3, 4, 3), (2, 2, 2)),
    ((2, 2, 4, 4, 4), (3, 3, 3, 4, 3), (2, 2, 2)),
    ((2, 4, 5, 4, 4), (1, 1, 1, 4, 3), (2, 2, 2)),
    ((2, 9, 3, 3, 2), (5, 1, 1, 2, 3), (8, 1, 1)),
]


def assert_equals_lax(lowering, shape, kernel_shape, strides):
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=s).astype(np.float32) for s in (shape, kernel_shape))
    output = jax.eval_shape(functools.partial(native_conv3d, strides=strides), x, kernel)
    cotangent = rng.normal(size=output.shape).astype(np.float32)

    def compute_vjp(conv):
        def apply_conv(x, kernel):
            y, pullback = jax.vjp(lambda x, kernel: conv(x, kernel, strides), x, kernel)
            return y, *pullback(cotangent)

        return jax.jit(apply_conv)(x, kernel)

    for actual, expected in zip(*map(compute_vjp, (lowering, native_conv3d)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def create_lowering(*tiles):
    def convolve(x, kernel, strides):
        plans = cpu_planner.enumerate_plans(x.shape, kernel.shape, strides)
        (plan,) = (p for p in plans if tuple(axis.tile for axis in p.axes) == tiles)
        return cpu.convolve(x, kernel, plan)

    return convolve


@pytest.mark.parametrize("case", CASES)
def test_gathered_plan_equals_lax(case):
    assert_equals_lax(create_lowering(1, 1, 1), *case)


@pytest.mark.parametrize(
    ("case", "tiles"),
    [
        (0, (8, 1, 1)),
        pytest.param(1, (4, 1, 1), marks=pytest.mark.slow),
        (2, (4, 4, 4)),
        pytest.param(2, (2, 1, 4), marks=pytest.mark.slow),
        (2, (1, 2, 1)),
        (3, (2, 4, 1)),
        (4, (1, 2, 1)),
    ],
)
def test_transformed_plan_equals_lax(case, tiles):
    assert_equals_lax(create_lowering(*tiles), *CASES[case])


@pytest.mark.parametrize(
    ("tiles", "strides", "chunk_floats", "chunk"),
    [
        ((4, 4, 2), (1, 1, 1), 1, (1, 1)),
        ((1, 1, 1), (2, 2, 2), 700, (1, 3)),
        ((2, 1, 1), (1, 2, 1), 9000, (2, 6)),
    ],
)
def test_chunked_plan_equals_lax(monkeypatch, tiles, strides, chunk_floats, chunk):
    monkeypatch.setattr(cpu_planner, "_CHUNK_FLOATS", chunk_floats)
    shape, kernel = (4, 3, 11, 7, 1), (3, 3, 3, 1, 1)
    plans = cpu_planner.enumerate_plans(shape, kernel, strides)
    assert [p.chunk for p in plans if tuple(axis.tile for axis in p.axes) == tiles] == [chunk]
    assert_equals_lax(create_lowering(*tiles), shape, kernel, strides)


@pytest.mark.parametrize(("shape", "tile"), [((6, 8, 28, 28, 64), 4), ((2, 4, 4, 4, 8), 1)])
def test_only_large_layers_are_transformed(shape, tile):
    plan = cpu_planner.select_plan(shape, (3, 3, 3, shape[-1], shape[-1]), (1, 1, 1))
    assert [axis.tile for axis in plan.axes] == [tile] * 3


def test_bfloat16_is_transformed_in_float32():
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=s).astype(jax.numpy.bfloat16) for s in CASES[2][:2])
    y = jax.jit(lambda *inputs: create_lowering(4, 4, 4)(*inputs, (1, 1, 1)))(x, kernel)
    expected = native_conv3d(x.astype(np.float32), kernel.astype(np.float32), (1, 1, 1))
    assert y.dtype == x.dtype
    np.testing.assert_allclose(y.astype(np.float32), expected, rtol=2**-8, atol=1e-3)


@pytest.mark.parametrize("case", [CASES[n] for n in (0, 1, 2, 5, 8)])
def test_aligned_convolution_equals_lax(case):
    assert_equals_lax(accelerator.convolve, *case)


@pytest.mark.parametrize(("platform", "kernel"), [("cuda", "4x4x96x96"), ("tpu", "7x4x4x16x48")])
def test_accelerator_stem_is_unstrided_and_aligned(platform, kernel):
    traced = conv3d.trace(np.zeros((1, 8, 16, 16, 3)), np.zeros((7, 7, 7, 3, 45)), (1, 2, 2))
    lines = traced.lower(lowering_platforms=(platform,)).as_text().splitlines()
    (line,) = (line for line in lines if "stablehlo.convolution" in line)
    assert f"tensor<{kernel}xf32>" in line and "2, 2]" not in line


@pytest.mark.parametrize(("platform", "native"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_cpu_lowers_to_matrix_products(platform, native):
    traced = conv3d.trace(np.zeros((1, 4, 4, 4, 2)), np.zeros((3, 3, 3, 2, 2)))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.convolution" in text) == native
    assert ("stablehlo.dot_general" in text) != native


def test_even_kernel_raises():
    with pytest.raises(ValueError, match=r"odd sizes and 2 channels, got \(2, 3, 3, 2, 2\)"):
        conv3d(np.zeros((1, 4, 4, 4, 2)), np.zeros((2, 3, 3, 2, 2)))


def test_chunked_plan_supports_shard_map(monkeypatch):
    monkeypatch.setattr(cpu_planner, "_CHUNK_FLOATS", 1)
    mesh, spec = jax.sharding.Mesh(jax.devices()[:2], "d"), jax.P("d")

    def convolve_sharded(x, kernel, strides):
        apply_conv = functools.partial(create_lowering(2, 1, 1), strides=strides)
        return jax.shard_map(apply_conv, mesh=mesh, in_specs=(spec, jax.P()), out_specs=spec)(
            x, kernel
        )

    assert_equals_lax(convolve_sharded, (4, 4, 5, 3, 1), (3, 3, 3, 1, 2), (1, 1, 1))
