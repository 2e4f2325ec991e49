import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from data_pipelines.errors import UserError
from temporal_jax.methods import Teacher
from temporal_jax.training.replication import ReplicatedStep
from temporal_jax.training.train_step import TrainStep
from tests.helpers import small_configs
from tests.helpers.small_configs import VARIANTS, create_batch, create_random_state
from tests.methods.references import NO_AUGMENTATION
from tests.methods.train_steps import (
    PLAIN_SGD,
    ExtrasSampler,
    Quadratic,
    assert_trees_close,
    create_method_step,
    create_quadratic,
    run_train_step,
)


@functools.cache
def run_train_steps(preset, device_count):
    """Returns the states and metrics of three steps, each from the state on one device."""
    step = small_configs.create_variant_step(preset)
    states, metrics = [create_random_state(step)], []
    for index in range(3):
        state = (states if device_count == 1 else run_train_steps(preset, 1)[0])[index]
        state, step_metrics = run_train_step(step, state, create_batch(step, index), device_count)
        states.append(state)
        metrics.append(step_metrics)
    return states, metrics


def trace_update(method):
    step = create_method_step(method)
    return jax.eval_shape(
        step.apply_update, jax.eval_shape(step.init_state), step.get_batch_shapes(8)
    )


@pytest.mark.parametrize("preset", small_configs.mark_slow_except(VARIANTS, "cep_paper"))
def test_one_device_equals_four(preset):
    # SGD's momentum contains the gradients.
    assert_trees_close(run_train_steps(preset, 1), run_train_steps(preset, 4))


@pytest.mark.parametrize("preset", small_configs.mark_slow_except(VARIANTS, "cep_paper"))
def test_every_parameter_gets_a_gradient(preset):
    momenta = jax.tree.leaves_with_path(run_train_steps(preset, 1)[0][-1].optimizer_state)
    assert momenta and [path for path, momentum in momenta if not momentum.any()] == []


@pytest.mark.slow
@pytest.mark.parametrize("device_count", [1, 4])
def test_steps_per_call_does_not_change_results(device_count):
    step = small_configs.create_variant_step("mixed")
    replicated = ReplicatedStep(step, jax.devices()[:device_count], 3)
    states, metrics = run_train_steps("mixed", 1)
    batches = jax.tree.map(lambda *x: np.concatenate(x), *(create_batch(step, i) for i in range(3)))
    inputs = replicated.replicate_tree(states[0]), replicated.shard_batch(batches)
    state, actual = replicated.copy_to_host(replicated.run_steps(*inputs))
    assert_trees_close(states[-1], state)
    assert_trees_close(np.concatenate([m.scalars["loss"] for m in metrics]), actual.scalars["loss"])


def get_encoder_kernel(weights):
    return weights.params["encoder"]["unit"]["conv"]["kernel"]


def test_proxy_is_moving_average():
    initial, *states = run_train_steps("cep_paper", 1)[0]
    expected = get_encoder_kernel(initial.weights)
    assert not np.array_equal(expected, get_encoder_kernel(states[0].weights))
    for state in states:
        expected = 0.9 * expected + 0.1 * get_encoder_kernel(state.weights)
        np.testing.assert_allclose(get_encoder_kernel(state.teachers["proxy"]), expected, atol=1e-7)


def test_lagged_teacher_is_periodic_copy():
    states, _ = run_train_steps("cep_paper", 1)
    for step, copied_step in [(1, 0), (2, 2), (3, 2)]:
        actual, expected = states[step].teachers["lagged"], states[copied_step].weights
        np.testing.assert_array_equal(get_encoder_kernel(actual), get_encoder_kernel(expected))


class QuadraticWithTeacher(Quadratic):
    @property
    def teachers(self):
        return {"target": Teacher(("head",), 0.5, cosine_schedule=True)}

    @property
    def rates(self):
        return {"head": 3.0}


@pytest.fixture(scope="module")
def teacher_states():
    step = create_method_step(create_quadratic(method_class=QuadraticWithTeacher))
    state = create_random_state(step)._replace(step=np.int32(2))
    return state, run_train_step(step, state, create_batch(step, 0))[0]


def test_teacher_momentum_follows_cosine_schedule(teacher_states):
    before, after = (state.weights.params["head"]["kernel"] for state in teacher_states)
    expected = before + 0.5 * (1 + np.cos(np.pi * 3 / 7)) / 2 * (after - before)
    actual = teacher_states[1].teachers["target"].params["head"]["kernel"]
    np.testing.assert_allclose(actual, expected, 1e-5)


def test_rates_multiply_learning_rate(teacher_states):
    before, after = (state.weights.params["head"]["kernel"] for state in teacher_states)
    np.testing.assert_allclose(after, before - 3 * 0.1 * before, 1e-5)


@pytest.mark.slow
def test_byol_target_follows_cosine_schedule():
    *_, before, after = run_train_steps("byol", 1)[0]
    online, old, new = (
        weights.params["projector"]["out"]["kernel"]
        for weights in (after.weights, before.teachers["target"], after.teachers["target"])
    )
    fraction = np.linalg.norm(new - old) / np.linalg.norm(online - old)
    assert fraction == pytest.approx(0.004 * (1 + np.cos(np.pi * 3 / 6)) / 2, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("network", "multiplier"), [("rate", 10), ("rate_unit", 1)])
def test_prp_classifier_has_higher_learning_rate(network, multiplier):
    (before, after, *_), metrics = run_train_steps("prp", 1)
    trees = before.weights.params, after.weights.params, after.optimizer_state[1].trace
    old, new, gradient = (jax.tree.leaves(tree[network])[-1] for tree in trees)
    learning_rate = multiplier * metrics[0].scalars["learning_rate"]
    np.testing.assert_allclose(old - new, learning_rate * gradient, atol=2e-7)


@pytest.mark.slow
def test_accumulation_averages_microbatch_gradients():
    overrides = {"finetune__dropout": 0, "encoder__name": "one_layer"}
    overrides |= small_configs.SGD | NO_AUGMENTATION
    single, accumulating = (
        small_configs.create_step("finetune_small", train__accumulate=count, **overrides)
        for count in (1, 2)
    )
    state, batch = create_random_state(single), create_batch(single, 0)

    def compute_gradients(step, rows):
        examples = jax.tree.map(lambda x: x[rows], batch)
        updated, _ = jax.jit(TrainStep.apply_update)(step, state, examples)
        return jax.device_get(updated.optimizer_state[1].trace)

    halves = [compute_gradients(single, rows) for rows in (slice(4), slice(4, 8))]
    expected = jax.tree.map(lambda a, b: (a + b) / 2, *halves)
    assert_trees_close(expected, compute_gradients(accumulating, slice(8)))


def get_example_metrics(batch, context):
    metrics = {
        "step": context.step,
        "total_steps": context.total_steps,
        "vector": batch.extras["offsets"].mean(0),
        "matrix": jnp.arange(4).reshape(2, 2),
        "integer": batch.video.max(),
        "boolean": batch.video[0] >= 0,
        "python_float": 0.25,
    }
    return {"metrics": metrics, "terms": {"constant": 2}}


@pytest.fixture(scope="module", params=[(1, 1), (1, 2), (4, 1), (4, 2)], ids=str)
def example_scalars(request):
    """The logged scalars and the shard size, for a device count and a microbatch count."""
    device_count, microbatch_count = request.param
    method = create_quadratic(get_example_metrics, (ExtrasSampler(),))
    step = create_method_step(method, microbatch_count=microbatch_count)
    extras = {"offsets": np.arange(16, dtype=np.float32).reshape(8, 2)}
    batch = step.create_random_batch(8)._replace(extras=extras)
    state = create_random_state(step)._replace(step=np.int32(3))
    scalars = run_train_step(step, state, batch, device_count)[1].scalars
    return jax.tree.map(np.ndarray.item, scalars), 8 // (device_count * microbatch_count)


def test_context_has_progress(example_scalars):
    scalars, _ = example_scalars
    assert (scalars["step"], scalars["total_steps"]) == (3, 7)


def test_extras_reach_method(example_scalars):
    scalars, _ = example_scalars
    assert (scalars["vector/0"], scalars["vector/1"]) == (7, 8)


def test_array_metrics_are_flattened(example_scalars):
    scalars, _ = example_scalars
    assert [scalars[f"matrix/{row}/{column}"] for row, column in np.ndindex(2, 2)] == [0, 1, 2, 3]


def test_integer_metrics_are_averaged_as_floats(example_scalars):
    scalars, shard_size = example_scalars
    assert scalars["integer"] == np.arange(8).reshape(-1, shard_size).max(1).mean()


def test_constant_metrics_are_logged(example_scalars):
    scalars, _ = example_scalars
    assert [scalars[name] for name in ("python_float", "loss_constant", "boolean")] == [0.25, 2, 1]


@pytest.mark.parametrize(("limit", "device_count"), [(0.0, 1), (100.0, 1), (0.5, 1), (0.5, 4)])
def test_gradients_are_clipped_to_global_norm(limit, device_count):
    optimizer = dataclasses.replace(PLAIN_SGD, max_gradient_norm=limit)
    step = create_method_step(create_quadratic(), optimizer)
    state = create_random_state(step)
    updated, metrics = run_train_step(step, state, create_batch(step, 0), device_count)
    head = state.weights.params["head"]
    norm = np.sqrt(sum(np.square(x).sum() for x in head.values()))
    assert 0.5 < norm < 100 and metrics.scalars["gradient_norm"].item() == pytest.approx(norm)
    for name, value in head.items():
        expected = value - 0.1 * min(1, (limit or np.inf) / norm) * value
        np.testing.assert_allclose(updated.weights.params["head"][name], expected, 1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"loss": np.zeros(8, "f")}, r"Quadratic.loss returned loss=float32\[8\]"),
        ({"loss": np.int32(1)}, r"loss=int32\[\]. Expected a floating-point scalar"),
        ({"loss": None}, "loss=None"),
        ({"embeddings": np.zeros(8, "f")}, r"embeddings=float32\[8\]"),
        ({"terms": None}, "terms of type NoneType"),
        ({"batch_stats": {"mean": {}}}, "batch_stats key 'mean'.*: encoder, head"),
        ({"memory": {"count": 0}}, r"memory=.*count.*Expected \{\}"),
        ({"metrics": {"name": "text"}}, "'name' has type str"),
        ({"metrics": {"nested": {"value": 1.0}}}, "'nested' has type dict"),
        ({"metrics": {"image": np.zeros((64, 64))}}, r"'image' has shape \(64, 64\)"),
        ({"metrics": {"loss": 0.0}}, "already logs 'loss'"),
        ({"terms": {"a": 0.0}, "metrics": {"loss_a": 1.0}}, "already logs 'loss_a'"),
    ],
)
def test_malformed_outcome_is_rejected(fields, message):
    with pytest.raises(UserError, match=message):
        trace_update(create_quadratic(lambda batch, context: fields))


def test_loss_must_return_outcome():
    class ReturnsTuple(Quadratic):
        def loss(self, *arguments):
            return tuple(super().loss(*arguments))

    with pytest.raises(UserError, match=r"ReturnsTuple\.loss returned tuple"):
        trace_update(create_quadratic(method_class=ReturnsTuple))


@pytest.mark.parametrize(
    "members", [{"rates": {"haed": 2.0}}, {"teachers": {"target": Teacher(("haed",), 0.5)}}]
)
def test_unknown_network_is_rejected(members):
    with pytest.raises(UserError, match=r"network 'haed'.*encoder, head"):
        trace_update(create_quadratic(method_class=type("Misspelled", (Quadratic,), members)))


def test_compute_loss_equals_logged_loss():
    step = small_configs.create_variant_step("cep_paper")
    states, metrics = run_train_steps("cep_paper", 1)
    outcome = jax.jit(step.compute_loss)(states[1], create_batch(step, 1))
    assert outcome.loss == pytest.approx(metrics[1].scalars["loss"].item(), 1e-4)


def test_initial_loss_is_jittable():
    step = create_method_step(create_quadratic(get_example_metrics, (ExtrasSampler(),)))

    @jax.jit
    def compute_initial_loss(step):
        state = step.init_state()
        return state.weights.params["head"], step.compute_loss(state, step.create_random_batch(4))

    head, outcome = jax.device_get(compute_initial_loss(step))
    assert outcome.loss == pytest.approx(sum(np.square(x).sum() for x in head.values()) / 2)


def test_random_batch_has_declared_shapes():
    step = create_method_step(create_quadratic(samplers=(ExtrasSampler(),)))
    batch = step.create_random_batch(4)
    assert jax.eval_shape(lambda: batch) == step.get_batch_shapes(4)
    assert batch.extras["offsets"].shape == (4, 2)
