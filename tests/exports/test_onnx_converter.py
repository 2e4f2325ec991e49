"""The ONNX converter, compared with JAX in onnxruntime at two batch sizes."""

import io

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from jax import lax

from data_pipelines.errors import UserError
from temporal_jax.exports.onnx import convert_to_onnx, is_export

EXAMPLE = jax.ShapeDtypeStruct((4, 6, 5, 8), np.float32)  # Time, height, width, channels.


class VideoTransformer(nn.Module):
    @nn.compact
    def __call__(self, clips):
        x = nn.Conv(8, (2, 3, 3), (2, 3, 3))(clips).reshape(clips.shape[0], -1, 8)
        class_token = self.param("class_token", nn.initializers.zeros, (1, 1, 8))
        x = jnp.concatenate([jnp.tile(class_token, (x.shape[0], 1, 1)), x], 1)
        angles = jnp.arange(x.shape[1])[:, None] / 100 ** jnp.linspace(0, 1, 4)
        x += jnp.zeros(x.shape[1:]).at[:, ::2].set(jnp.sin(angles)).at[:, 1::2].set(jnp.cos(angles))
        x += nn.remat(nn.MultiHeadDotProductAttention)(2)(nn.LayerNorm()(x))
        x += nn.Dropout(0.5, deterministic=True)(nn.Dense(8)(nn.gelu(nn.Dense(16)(x))))
        return x[:, 0]


class ScannedLayers(nn.Module):
    @nn.compact
    def __call__(self, x):
        def apply_layer(layer, x, _):
            return jnp.tanh(layer(x)), None

        scan = nn.scan(
            apply_layer, variable_axes={"params": 0}, split_rngs={"params": True}, length=3
        )
        return scan(nn.Dense(8), x, None)[0]


def apply_attention(x, **options):
    query = x[:, 0]
    return jax.nn.dot_product_attention(query, x[:, 1, :, :1], x[:, 2, :, :1], **options)


def get_batch_indices(x):
    return lax.broadcasted_iota(jnp.float32, x.shape, 0)


# The default tier. Each case is a Flax module or a function of [batch, *EXAMPLE.shape].
FAST_CASES = {
    "transformer": VideoTransformer(),
    "conv_2d_grouped": nn.Conv(4, (3, 2), (2, 1), feature_group_count=2),
    "group_norm": nn.GroupNorm(2),
    "avg_pool": lambda x: nn.avg_pool(x, (2, 3), (2, 2), "SAME", count_include_pad=False),
    "strided_index": lambda x: x[:, ::-2, 1:, None],
    "zero_pad_before_max_pool": lambda x: nn.max_pool(
        jnp.pad(-jnp.abs(x), ((0, 0), (1, 1), (1, 1), (1, 1), (0, 0))), (2, 2, 2)
    ),
}
SLOW_CASES = {
    "conv_1d": nn.Conv(3, (3,), 2),
    "conv_1d_causal": nn.Conv(3, (3,), padding="CAUSAL", kernel_dilation=2),
    "conv_2d_circular": nn.Conv(3, (3, 3), padding="CIRCULAR"),
    "conv_2d_reflect": nn.Conv(3, (3, 3), padding="REFLECT"),
    "conv_2d_depthwise": nn.Conv(16, (3, 3), feature_group_count=8, use_bias=False),
    "conv_3d_valid": nn.Conv(3, (2, 3, 2), (1, 2, 2), "VALID"),
    "conv_3d_dilated": nn.Conv(3, (2, 2, 2), kernel_dilation=(1, 2, 3)),
    "conv_3d_input_dilated": nn.Conv(3, (2, 2, 2), padding=1, input_dilation=(1, 2, 3)),
    "conv_3d_negative_padding": nn.Conv(3, (2, 2, 2), padding=((0, 3), (-1, 2), (1, -1))),
    "conv_transpose": nn.ConvTranspose(3, (3, 3), (2, 2)),
    "conv_channels_first": lambda x: lax.conv(x, np.ones((2, 4, 1, 2, 3), "f"), (1, 2, 1), "SAME"),
    "layer_norm": nn.LayerNorm(),
    "rms_norm": nn.RMSNorm(),
    "instance_norm": nn.InstanceNorm(),
    "batch_norm": nn.BatchNorm(use_running_average=True),
    "dense": nn.Dense(3),
    "dense_general": nn.DenseGeneral((2, 3), axis=(1, 3)),
    "einsum_batched": lambda x: jnp.einsum("bthwc,bshvc->hbsvtw", x, x),
    "einsum_outer": lambda x: lax.dot_general(x[:, 0, 0], x[:, 1, 1, 1], (((), ()), ((0,), (0,)))),
    "einsum_inner": lambda x: jnp.einsum("bthwc,bthwc->b", x, x),
    "einsum_across_batch": lambda x: jnp.einsum("athwc,bthwc->abt", x, x).reshape(-1, 2),
    "matrix_vector": lambda x: x @ np.arange(8, dtype=np.float32),
    "attention_module": nn.MultiHeadDotProductAttention(2, normalize_qk=True),
    "attention": apply_attention,
    "attention_causal": lambda x: apply_attention(x, is_causal=True),
    "attention_masked": lambda x: apply_attention(x, mask=x[:, :1, :, 0, :6] > 0),
    **{
        name: getattr(jax.nn, name)
        for name in (
            *("softmax", "log_softmax", "gelu", "silu", "tanh", "sigmoid", "relu", "relu6"),
            *("leaky_relu", "elu", "selu", "softplus", "mish", "hard_swish", "glu", "standardize"),
        )
    },
    "gelu_exact": lambda x: nn.gelu(x, approximate=False),
    "logsumexp": lambda x: jax.nn.logsumexp(x, 1),
    "avg_pool_1d": lambda x: nn.avg_pool(x, (2,), (2,)),
    "avg_pool_3d": lambda x: nn.avg_pool(x, (3, 3, 3), (1, 2, 2), "SAME"),
    "avg_pool_wide_padding": lambda x: nn.avg_pool(x, (2, 2, 2), padding=((2, 0), (1, 3), (0, 0))),
    "max_pool_2d": lambda x: nn.max_pool(x, (3, 3), (2, 2), "SAME"),
    "max_pool_3d": lambda x: nn.max_pool(x, (2, 2, 2), (2, 2, 2)),
    "max_pool_six_axes": lambda x: nn.max_pool(x[:, None], (2, 2), (2, 2)),
    "min_pool_channels": lambda x: lax.reduce_window(
        x, np.inf, lax.min, (1, 1, 1, 1, 3), (1, 1, 1, 1, 2), "SAME"
    ),
    "reductions": lambda x: x.mean((1, 2)) + x.max((1, 2)) * x.min((1, 2)) + x.prod(1).std(1),
    "reduction_without_axes": lambda x: lax.reduce_sum(x, ()),
    "boolean_reductions": lambda x: jnp.where(x[:, 0] > 0, (x > 1).any(1), (x > -1).all(1)),
    "mean_over_batch": lambda x: x - x.reshape(-1, 8).mean(0),
    "argmax": lambda x: x.argmax(1) - x.argmin(1),
    "cumsum": lambda x: jnp.cumsum(x, 1),
    "pad": lambda x: jnp.pad(x, ((0, 0), (1, 2), (0, 0), (3, 0), (0, 0)), constant_values=2),
    "pad_edge": lambda x: jnp.pad(x, ((0, 0), (1, 2), (0, 0), (0, 0), (0, 0)), "edge"),
    "pad_interior": lambda x: lax.pad(
        x, 1.0, ((0, 0, 0), (1, -1, 2), (-2, 0, 0), (0, 3, 1), (0, 0, 0))
    ),
    "pad_mask": lambda x: jnp.pad(x[:, 0, 0] > 0, 1).astype(jnp.float32),
    "concatenate_batch": lambda x: jnp.concatenate([x, 2 * x]),
    "stack": lambda x: jnp.stack(jnp.unstack(x, axis=1)[::-1], 2),
    "split": lambda x: jnp.concatenate(jnp.split(x, [1, 4], -1)[::-1], -1),
    "slice": lambda x: x[:, 1:] - x[:, :-1],
    "lax_slice": lambda x: lax.slice_in_dim(x, 1, 6, 2, axis=2),
    "dynamic_slice": lambda x: lax.dynamic_slice_in_dim(x, 3, 2, axis=1),
    "index": lambda x: x[:, -1, ..., 2],
    "index_batch": lambda x: x - x[:1],
    "index_arrays": lambda x: x[:, np.array([[0, 3], [2, 2]]), 1:, np.array([4, 0])],
    "take": lambda x: jnp.take(x, np.array([2, 0]), 2),
    "flip": lambda x: jnp.flip(x, (1, 3)),
    "roll": lambda x: jnp.roll(x, 1, 1),
    "repeat": lambda x: jnp.repeat(x, 2, 1),
    "resize": lambda x: jax.image.resize(x, (x.shape[0], 4, 3, 7, 8), "bilinear"),
    "resize_nearest": lambda x: jax.image.resize(x, (x.shape[0], 4, 3, 7, 8), "nearest"),
    "position_encoding": lambda x: x + jnp.sin(lax.broadcasted_iota(jnp.float32, x.shape, 1)),
    "batch_iota": lambda x: x * jnp.cos(get_batch_indices(x)),
    "class_token": lambda x: jnp.concatenate([jnp.broadcast_to(jnp.arange(8.0), x.shape), x], 1),
    "merge_batch_with_time": lambda x: x.reshape(-1, 6, 40).max(1).reshape(-1, 4, 40),
    "batch_arithmetic": lambda x: x * ((x.shape[0] - 4) // 2 + x.shape[0] % 2 - x.shape[0]),
    "scan_over_layers": ScannedLayers(),
    "scan_over_time": lambda x: lax.scan(
        lambda total, frame: (total + frame, total * frame), x[:, 0], x.swapaxes(0, 1), reverse=True
    )[1],
    "constant_output": lambda x: jnp.sort(jax.random.normal(jax.random.key(0), (3,))),
}


def bind_random_variables(module):
    """Returns `module.apply` with random variables, without compiling `module.init`."""
    batch = jax.ShapeDtypeStruct((1, *EXAMPLE.shape), EXAMPLE.dtype)
    rng = np.random.default_rng(0)

    def create_array(leaf):
        low = 0.5 if leaf.ndim == 1 else -0.5  # Variances must be positive.
        return rng.uniform(low, low + 1, leaf.shape).astype(leaf.dtype)

    variables = jax.tree.map(create_array, jax.eval_shape(module.init, jax.random.key(0), batch))
    return lambda x: module.apply(variables, x)


def convert_function(function):
    return convert_to_onnx(lambda x: {"y": function(x)}, "x", EXAMPLE)


def assert_onnx_matches_jax(function, tolerance=1e-4):
    model = convert_function(function)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    for batch_size in (1, 3):
        x = np.random.default_rng(batch_size).normal(size=(batch_size, *EXAMPLE.shape)).astype("f")
        (actual,), expected = session.run(["y"], {"x": x}), jax.jit(function)(x)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, id=name) for name, case in FAST_CASES.items()]
    + [pytest.param(case, id=name, marks=pytest.mark.slow) for name, case in SLOW_CASES.items()],
)
def test_output_matches_jax(case):
    assert_onnx_matches_jax(bind_random_variables(case) if isinstance(case, nn.Module) else case)


def test_bfloat16_runs_as_float32():
    apply_dense = bind_random_variables(nn.Dense(3, dtype=jnp.bfloat16))
    assert_onnx_matches_jax(lambda x: (2 * apply_dense(x)).astype(jnp.float32), tolerance=0.05)


def test_constants_are_folded():
    model = convert_function(lambda x: x + jnp.sin(jnp.arange(8.0)))
    assert [node.op_type for node in model.graph.node] == ["Add", "Identity"]


def test_shared_weights_are_stored_once():
    kernel = np.ones((8, 8), np.float32)
    assert len(convert_function(lambda x: x @ kernel @ kernel).graph.initializer) == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sort, "'sort' is not supported"),
        (lambda x: jnp.take(x, x.argmax(), 1), "'gather' with indices that depend on the input"),
        (lambda x: jnp.take(x, np.array([9]), 1), "'gather' with indices that can be out of"),
        (lambda x: jax.debug.print("{}", x) or x, "'debug_print' is not supported"),
        (lambda x: x if x.shape[0] > 2 else -x, "requires a static batch size"),
        (lambda x: x.reshape(len(x), -1), "requires a static batch size"),
    ],
)
def test_unsupported_function_suggests_safetensors(function, message):
    with pytest.raises(UserError, match=f"{message}.*safetensors"):
        convert_function(function)


def test_converted_model_is_recognized():
    assert is_export(io.BytesIO(convert_function(jnp.tanh).SerializeToString()))
