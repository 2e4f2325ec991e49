"""Users' backbones, through `VideoEncoder` and the train step."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from data_pipelines.errors import UserError
from temporal_jax.encoders import EncoderOutput
from temporal_jax.inference.batch_encoding import fit_batch_statistics
from temporal_jax.methods import Context, Weights
from temporal_jax.training.replication import ReplicatedStep
from tests.encoders import backbones
from tests.encoders.backbones import FACTORIES, create_custom_encoder
from tests.helpers import small_configs
from tests.helpers.small_configs import create_random_variables
from tests.methods.method_configs import METHOD_NAMES, create_methods_step
from tests.methods.references import NO_AUGMENTATION
from tests.methods.train_steps import assert_trees_close, run_train_step

CLIPS = np.random.default_rng(0).random((4, 3, 2, 16, 16, 3), np.float32)
INPUTS = (CLIPS - 0.45) / 0.225
KEYS = jax.random.split(jax.random.key(0), 4)


def create_backbone_step(backbone, *method_names, **overrides):
    overrides |= backbones.get_backbone_overrides(backbone) | small_configs.SGD
    with backbones.register_temporarily(FACTORIES[backbone]):
        return create_methods_step(*method_names, **overrides)


def create_function_encoder(function):
    """Returns an encoder without variables, whose module returns `function(clips)`."""

    class FunctionBackbone(backbones.Backbone):
        def __call__(self, clips):
            return function(clips)

    return create_custom_encoder(FunctionBackbone)


def apply_training(encoder, clips=CLIPS):
    variables = create_random_variables(encoder, clips)
    return variables, *jax.device_get(jax.jit(encoder.apply_training)(variables, clips, KEYS))


def assert_step_trains_encoder(step):
    state = small_configs.create_random_state(step)
    for seed in range(2):  # A memory bank is empty in the first step.
        state, metrics = run_train_step(step, state, small_configs.create_batch(step, seed))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, metrics)))
    momenta = state.optimizer_state[1].trace["encoder"]
    assert all(momentum.any() for momentum in jax.tree.leaves(momenta))


@pytest.mark.slow
@pytest.mark.parametrize("backbone", FACTORIES)
def test_backbone_trains_with_cep(backbone):
    assert_step_trains_encoder(create_backbone_step(backbone, "cep"))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_method_trains_custom_backbone(method):
    """The backbone's output has no time or space axes."""
    overrides = {"cep__bank": "dynamic"} if method == "cep" else {}
    assert_step_trains_encoder(create_backbone_step("layer_norm", method, **overrides))


@pytest.mark.parametrize(
    ("backbone", "method"),
    [
        ("dropout", "finetune"),
        *(
            pytest.param(backbone, "cvrl", marks=pytest.mark.slow)
            for backbone in ("dropout", "attention", "library_conv", "merged_time")
        ),
    ],
)
@pytest.mark.slow
def test_one_device_equals_four(backbone, method):
    # After a normalized hidden layer, the gradient of a backbone's last offset is rounding error.
    overrides = {"cvrl__hidden_layers": 0} if method == "cvrl" else {}
    step = create_backbone_step(backbone, method, **overrides)
    inputs = step, small_configs.create_random_state(step), small_configs.create_batch(step, 0)
    assert_trees_close(run_train_step(*inputs, 1), run_train_step(*inputs, 4))


@pytest.mark.parametrize("backbone", ["dropout", "setup"])
def test_dropout_masks_are_distinct(backbone):
    """They differ between steps, examples and groups."""
    method = create_backbone_step(backbone, "cvrl", encoder__features=200).method
    weights = Weights.from_variables({"encoder": create_random_variables(method.encoder, CLIPS)})
    apply_encoder = jax.jit(method.apply_encoder)
    outputs = [apply_encoder(weights, CLIPS, Context(key))[0] for key in KEYS[:2]]
    masks = np.array([output.feature_map for output in outputs]) == 0
    assert len(np.unique(masks.reshape(24, -1), axis=0)) == 24


def test_dropout_mask_depends_on_step():
    step = create_backbone_step("dropout", "finetune", encoder__features=200, **NO_AUGMENTATION)
    state, batch = small_configs.create_random_state(step), step.create_random_batch(2)
    compute_loss = jax.jit(step.compute_loss)
    first, repeated, second = (
        np.array(compute_loss(state._replace(step=index), batch).embeddings) for index in (0, 0, 1)
    )
    assert np.array_equal(first, repeated) and not np.array_equal(first == 0, second == 0)


def test_inference_disables_dropout():
    encoder = create_custom_encoder(backbones.DropoutBackbone)
    variables = create_random_variables(encoder, CLIPS)
    dense = variables["params"]["Dense_0"]
    frames = INPUTS[..., ::4, ::4, :].reshape(4, 3, 2, -1)
    expected = (frames @ dense["kernel"] + dense["bias"]).mean(2)
    np.testing.assert_allclose(jax.jit(encoder.apply)(variables, CLIPS).pooled, expected, atol=1e-5)


def compute_batch_norm_inputs(variables):
    return (INPUTS[..., ::8, ::8, :] @ variables["params"]["dense"]["kernel"]).reshape(-1, 6)


def test_batch_norm_keeps_its_momentum():
    variables, _, batch_stats = apply_training(create_custom_encoder(backbones.BatchNormBackbone))
    old_mean = variables["batch_stats"]["norm"]["mean"]
    expected = 0.99 * old_mean + 0.01 * compute_batch_norm_inputs(variables).mean(0)
    np.testing.assert_allclose(batch_stats["norm"]["mean"], expected, 1e-5)


def test_fitted_batch_norm_has_batch_statistics():
    encoder = create_custom_encoder(backbones.BatchNormBackbone)
    variables = create_random_variables(encoder, CLIPS)
    fitted = fit_batch_statistics(encoder, variables, [CLIPS.reshape(12, 1, 2, 16, 16, 3)])
    x = compute_batch_norm_inputs(variables)
    assert_trees_close({"norm": {"mean": x.mean(0), "var": x.var(0)}}, fitted["batch_stats"])


@pytest.mark.slow
def test_batch_norm_replicas_stay_equal():
    step = create_backbone_step("batch_norm", "finetune")
    replicated, initial = (
        ReplicatedStep(step, jax.devices()),
        small_configs.create_random_state(step),
    )
    batch = replicated.shard_batch(small_configs.create_batch(step, 0))
    state = jax.device_get(replicated.run_steps(replicated.replicate_tree(initial), batch)[0])
    assert all(len(leaf) == 4 and (leaf == leaf[0]).all() for leaf in jax.tree.leaves(state))
    old, new = (s.weights.batch_stats["encoder"]["norm"]["var"] for s in (initial, state))
    assert (old != new).all()


@pytest.mark.parametrize("backbone", ["factory_norm", "merged_time"])
@pytest.mark.parametrize(("norm", "axes"), [("tgn", (0, 2, 3, 4)), ("bn", (0, 1, 2, 3, 4))])
def test_factory_norm_follows_encoder_norm(backbone, norm, axes):
    clips = CLIPS ** np.float32([1, 2, 3]).reshape(3, 1, 1, 1, 1)
    encoder = create_custom_encoder(FACTORIES[backbone], norm=norm)
    variables, output, batch_stats = apply_training(encoder, clips)
    x, params = (np.float64(clips) - 0.45) / 0.225, variables["params"]["norm"]
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    expected = (x - mean) / np.sqrt(variance + 1e-5) * params["scale"] + params["offset"]
    np.testing.assert_allclose(output.feature_map, expected, atol=1e-4)
    old_variance = variables["batch_stats"]["norm"]["var"]
    expected_variance = 0.9 * old_variance + 0.1 * variance.reshape(-1, 3).mean(0)
    np.testing.assert_allclose(batch_stats["norm"]["var"], expected_variance, 1e-4)


def test_library_conv_supports_per_example_gradients():
    encoder = create_custom_encoder(backbones.LibraryConvBackbone)

    def compute_training_loss(variables):
        return jnp.square(encoder.apply_training(variables, CLIPS, KEYS)[0].pooled).sum()

    def compute_inference_loss(variables):
        return jnp.square(encoder.apply(variables, CLIPS).pooled).sum()

    variables = create_random_variables(encoder, CLIPS)
    functions = compute_inference_loss, compute_training_loss
    assert_trees_close(*(jax.jit(jax.value_and_grad(f))(variables) for f in functions))


@pytest.mark.parametrize(
    ("factory", "expected_dtype"),
    [
        (backbones.DtypeBackbone, "bfloat16"),
        (functools.partial(backbones.DtypeBackbone, dtype=jnp.float32), "float32"),
    ],
)
def test_unbound_dtype_parameter_gets_encoder_dtype(factory, expected_dtype):
    output = create_custom_encoder(factory, dtype="bfloat16").get_output_shapes(CLIPS.shape[2:])
    assert (output.feature_map.dtype, output.pooled.dtype) == (expected_dtype, "float32")


@pytest.mark.parametrize("axes", [(-4, -3, -2), (-3, -2), ()])
def test_output_rank_is_expanded(axes):
    encoder = create_function_encoder(lambda clips: clips.mean(axes))
    variables, training_output, _ = apply_training(encoder)
    expected = EncoderOutput(INPUTS.mean(axes, keepdims=True), INPUTS.mean((2, 3, 4)))
    assert jax.tree.map(np.shape, training_output) == jax.tree.map(np.shape, expected)
    assert_trees_close((expected,) * 2, (training_output, jax.jit(encoder.apply)(variables, CLIPS)))


def test_encoder_output_keeps_its_pooled_features():
    encoder = create_function_encoder(lambda clips: EncoderOutput(clips, clips[:, 0, 0, 0]))
    np.testing.assert_allclose(apply_training(encoder)[1].pooled, INPUTS[:, :, 0, 0, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:, 0], r"returned \(1, 16, 16, 3\) for clips of shape \(1, 2, 16, 16, 3\)"),
        (lambda x: x.reshape(-1, 768), r"returned \(2, 768\)"),
        (lambda x: {"features": x}, "returned dict"),
        (lambda x: (x, x), "returned tuple"),
        (lambda x: None, "returned NoneType"),
        (lambda x: EncoderOutput(x, x[:, 0, 0, 0, :2]), r"pooled of shape \(1, 2\).*\(1, 3\)"),
    ],
)
def test_invalid_output_is_rejected(function, message):
    with pytest.raises(UserError, match=f"'custom'.*{message}"):
        create_function_encoder(function).get_output_shapes(CLIPS.shape[2:])


def test_other_variable_collection_is_rejected():
    class CachingBackbone(backbones.Backbone):
        @nn.compact
        def __call__(self, clips):
            return clips + self.variable("cache", "offset", jnp.zeros, 3).value

    with pytest.raises(UserError, match="variable collection 'cache'"):
        create_custom_encoder(CachingBackbone).get_output_shapes(CLIPS.shape[2:])


def test_factory_must_return_module():
    with pytest.raises(UserError, match=r"returned function\. Expected a flax\.linen\.Module"):
        create_custom_encoder(lambda config: lambda clips: clips).get_output_shapes(CLIPS.shape[2:])


def test_preserve_time_needs_time_axis():
    with pytest.raises(UserError, match="preserve_time needs several output frames"):
        create_backbone_step("layer_norm", "cep", cep__preserve_time=True)
