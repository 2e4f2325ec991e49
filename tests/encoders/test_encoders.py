import functools

import jax
import numpy as np
import pytest

from temporal_jax.encoders import FrameEncoder, create_encoder
from temporal_jax.runtime import jaxpr_analysis
from tests.helpers.small_configs import create_random_variables, mark_slow_except

CLIPS = np.random.default_rng(0).random((2, 3, 4, 16, 16, 3), np.float32)
KEYS = jax.random.split(jax.random.key(0), 2)
# Counted on the authors' models, at 16x224x224: parameters, 1e9 multiply-adds and the feature map.
PUBLISHED = {
    "resnet18": (33_203_904, 32.9, (1, 7, 7, 512)),
    "resnet34": (63_513_536, 50.2, (1, 7, 7, 512)),
    "resnet50": (46_198_976, 39.8, (1, 7, 7, 2048)),
    "r2plus1d": (14_365_303, 85.4, (2, 14, 14, 512)),
    "s3dg": (8_675_744, 17.0, (2, 7, 7, 1024)),
    "slowfast": (33_557_288, 13.8, (2, 7, 7, 2304)),
}


def encode_training(encoder, variables, clips):
    return encoder.apply_training(variables, clips, KEYS[: len(clips)])[0]


@functools.partial(jax.jit, static_argnums=0)
def encode_clips(encoder, variables, clips):
    return encoder.apply(variables, clips).pooled


@pytest.mark.parametrize("name", mark_slow_except(PUBLISHED, "resnet18"))
def test_backbone_has_published_size(name):
    encoder, clips = create_encoder(name), jax.ShapeDtypeStruct((1, 1, 16, 224, 224, 3), "float32")
    variables = jax.eval_shape(encoder.init, jax.random.key(0), clips)
    trace = jax.make_jaxpr(encode_training, static_argnums=0, return_shape=True)
    graph, (feature_map, _) = trace(encoder, variables, clips)
    parameter_count = sum(p.size for p in jax.tree.leaves(variables["params"]))
    multiply_adds = round(jaxpr_analysis.count_multiply_adds(graph) / 1e9, 1)
    assert (parameter_count, multiply_adds, feature_map.shape[2:]) == PUBLISHED[name]


@pytest.fixture(scope="module", params=["r2plus1d", "s3dg"])
def bfloat16_remat_graph(request):
    """The jaxpr of a backbone, and its convolutions at any depth."""
    encoder = create_encoder(request.param, dtype="bfloat16", width=0.125, remat=True)
    variables = create_random_variables(encoder, CLIPS)
    graph = jax.make_jaxpr(encode_training, static_argnums=0)(encoder, variables, CLIPS)
    equations = [equation for equation, *_ in jaxpr_analysis.list_operations(graph)]
    return graph, [e for e in equations if "conv_general" in e.primitive.name]


@pytest.mark.slow
def test_every_convolution_uses_bfloat16(bfloat16_remat_graph):
    _, convolutions = bfloat16_remat_graph
    assert {str(v.aval.dtype) for e in convolutions for v in e.invars} == {"bfloat16"}


@pytest.mark.slow
def test_remat_wraps_every_block(bfloat16_remat_graph):
    graph, convolutions = bfloat16_remat_graph
    assert sum("conv3d" in str(e.params.get("name")) for e in graph.eqns) <= 6 < len(convolutions)


@pytest.mark.slow
def test_remat_saves_memory_for_equal_gradients():
    def measure_backward_pass(remat):
        encoder = create_encoder("resnet_narrow", width=0.125, remat=remat)
        variables = create_random_variables(encoder, CLIPS)

        def create_pullback(params):
            return jax.vjp(
                lambda p: encode_training(encoder, variables | {"params": p}, CLIPS).pooled, params
            )[1]

        residual_size = sum(
            x.size for x in jax.tree.leaves(jax.eval_shape(create_pullback, variables["params"]))
        )
        cotangent = np.random.default_rng(0).normal(size=(2, 3, 32)).astype(np.float32)
        return residual_size, jax.jit(lambda params: create_pullback(params)(cotangent))(
            variables["params"]
        )

    (remat_size, actual), (plain_size, expected) = map(measure_backward_pass, (True, False))
    assert remat_size < plain_size
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3 * abs(b).max()), actual, expected
    )


@pytest.mark.parametrize(("norm", "leaks"), [("tgn", False), ("bn", True)])
def test_only_sync_bn_mixes_time_groups(norm, leaks):
    encoder = create_encoder("resnet_narrow", norm=norm, width=0.25, motion=0.5)
    variables = create_random_variables(encoder, CLIPS)
    encode = jax.jit(lambda clips: encode_training(encoder, variables, clips).pooled)
    for changed in range(3):
        other = CLIPS.copy()
        other[:, changed] = other[:, changed] ** 3
        differs = (encode(CLIPS) != encode(other)).any((0, 2))
        assert differs.tolist() == [leaks or group == changed for group in range(3)]


def test_full_motion_ignores_static_background():
    brighter = CLIPS + np.random.default_rng(1).random((16, 16, 3), np.float32)
    changes = []
    for motion in (0.0, 1.0):
        encoder = create_encoder("resnet_narrow", width=0.25, motion=motion)
        variables = create_random_variables(encoder, CLIPS)
        before, after = (encode_clips(encoder, variables, clips) for clips in (CLIPS, brighter))
        changes.append(np.abs(after - before).max())
    assert changes[1] < 1e-4 * changes[0]


def test_bfloat16_stays_close_to_float32():
    full, half = (
        create_encoder("resnet_narrow", dtype=d, width=0.25) for d in ("float32", "bfloat16")
    )
    variables = create_random_variables(full, CLIPS)
    expected, actual = (encode_clips(e, variables, CLIPS) for e in (full, half))
    assert actual.dtype == np.float32
    assert 0 < np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "encoder", [create_encoder("one_layer", motion=0.5), FrameEncoder("dense", 8)]
)
def test_uint8_clips_encode_as_scaled_floats(encoder):
    pixels, variables = np.uint8(255 * CLIPS), create_random_variables(encoder, CLIPS)
    encode = functools.partial(encode_clips, encoder)
    np.testing.assert_allclose(
        encode(variables, pixels), encode(variables, pixels / 255), atol=1e-5
    )


def test_other_integer_clips_are_rejected():
    with pytest.raises(TypeError, match="dtype int32"):
        create_encoder("one_layer").preprocess_clips(np.int32(255 * CLIPS))
