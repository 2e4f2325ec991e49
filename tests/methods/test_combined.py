import itertools

import jax
import numpy as np
import pytest

from data_pipelines.clip_reader import ClipReader
from data_pipelines.decoding.arrays import ArrayLocation
from data_pipelines.errors import UserError
from data_pipelines.sampling import ClipConfig
from data_pipelines.videos import Video
from data_pipelines.views import count_clips
from temporal_jax.methods import Batch, Weights
from temporal_jax.methods.combined import CombinedMethod
from tests.helpers import small_configs
from tests.methods.method_configs import METHOD_NAMES, create_methods_step
from tests.methods.references import CONTEXT, compute_outcome
from tests.methods.train_steps import (
    ExtrasSampler,
    assert_trees_close,
    create_method_step,
    create_quadratic,
    run_train_step,
)

COMBINATIONS = [
    "+".join(names) for count in (2, 3) for names in itertools.combinations(METHOD_NAMES, count)
]


def get_batch_metrics(batch, context):
    return {"metrics": {"label": batch.label, "offsets": batch.extras["offsets"]}}


def get_random_metric(batch, context):
    return {"metrics": {"random": jax.random.uniform(context.key)}}


def create_triple_step(method):
    return create_method_step(CombinedMethod(CombinedMethod(method, method, "b_"), method, "c_"))


def read_example(samplers, seed=0):
    """Returns a batch of one example, from a video whose red channel is the frame index."""
    pixels = np.zeros((100, 16, 16, 3), np.uint8)
    pixels[..., 0] = np.arange(100)[:, None, None]
    video = Video("indexed", location=ArrayLocation(pixels, 6))
    reader = ClipReader(ClipConfig(2, 16, 6), samplers)
    clips, label, extras = reader.read_random_clips(video, np.random.default_rng(seed))
    return jax.tree.map(lambda x: np.array([x]), Batch(clips, 0, label, extras))


@pytest.mark.parametrize("names", small_configs.mark_slow_except(COMBINATIONS, "finetune+byol"))
def test_update_preserves_state_structure(names):
    step = create_methods_step(*names.split("+"))
    state = jax.eval_shape(step.init_state)
    updated, _ = jax.eval_shape(step.apply_update, state, step.get_batch_shapes(4))
    assert updated == state


@pytest.mark.slow
@pytest.mark.parametrize("names", ["dpc+cep", "finetune+prp", "byol+rspnet", "cvrl+prp+cep"])
def test_loss_is_sum_of_methods(names):
    step = create_methods_step(*names.split("+"))
    method, state = step.method, small_configs.create_random_state(step)
    base, auxiliary, prefix = method.base_method, method.auxiliary_method, method.prefix
    batch, labels = small_configs.create_batch(step, 0), np.arange(8, dtype=np.int32) // 2
    batch = batch._replace(extras=dict.fromkeys(batch.extras, labels))
    actual = compute_outcome(method, state.weights, state.teachers, state.memory, batch)

    base_clips, auxiliary_clips = np.split(batch.clips, [count_clips(base.views)], 1)
    arguments = state.weights, state.teachers, state.memory["host"]
    first = compute_outcome(
        base, *arguments, batch._replace(clips=base_clips), context=CONTEXT.fork(0)
    )
    shapes = jax.eval_shape(create_method_step(auxiliary).init_state)
    stored_names = {name: prefix + name for name in shapes.weights.params} | {"encoder": "encoder"}
    weights = Weights.from_variables(
        {name: state.weights.variables(stored) for name, stored in stored_names.items()}
    )
    arguments = weights, dict.fromkeys(shapes.teachers, weights), state.memory["guest"]
    second = compute_outcome(
        auxiliary, *arguments, Batch(auxiliary_clips, batch.video, labels), context=CONTEXT.fork(1)
    )
    assert actual.loss == pytest.approx(first.loss + second.loss, 1e-4)
    expected_terms = first.terms | {prefix + name: x for name, x in second.terms.items()}
    assert_trees_close(expected_terms, actual.terms)


@pytest.mark.slow
def test_three_methods_are_independent_of_device_count():
    step = create_methods_step("finetune", "byol", "rspnet", **small_configs.SGD)
    inputs = step, small_configs.create_random_state(step), small_configs.create_batch(step, 0)
    assert_trees_close(run_train_step(*inputs, 1), run_train_step(*inputs, 4))


def test_auxiliary_networks_are_prefixed():
    params = jax.eval_shape(create_methods_step("dpc", "cep").init_state).weights.params
    assert params.keys() == {"encoder", "forecaster", "cep_head", "cep_forward", "cep_backward"}


def test_auxiliary_prp_label_is_its_stride():
    samplers, labels = create_methods_step("finetune", "prp").method.views, set()
    for seed in range(12):
        batch = read_example(samplers, seed)
        first, second = batch.clips[0, 1:, 0, 0, 0, 0]
        labels.add(label := batch.extras["prp_/label"].item())
        assert second - first == 2**label
    assert len(labels) > 2


def test_each_method_gets_its_own_draw():
    step = create_triple_step(create_quadratic(get_batch_metrics, (ExtrasSampler(),)))
    state, batch = small_configs.create_random_state(step), read_example(step.method.views)
    metrics = jax.device_get(jax.jit(step.compute_loss)(state, batch).metrics)
    labels = [metrics[f"{prefix}label"].item() for prefix in ("", "b_", "c_")]
    offsets = [metrics[f"{prefix}offsets"][0, 0] for prefix in ("", "b_", "c_")]
    assert len(set(labels)) == 3 and offsets == [label + 0.25 for label in labels]


def test_methods_have_independent_randomness():
    step = create_triple_step(create_quadratic(get_random_metric))
    state = jax.device_get(jax.jit(step.init_state)())
    metrics = jax.jit(step.compute_loss)(state, step.create_random_batch(2)).metrics
    kernels = [state.weights.params[name]["kernel"] for name in ("head", "b_head", "c_head")]
    assert len(np.unique(kernels, axis=0)) == len(set(map(float, metrics.values()))) == 3


def test_malformed_auxiliary_outcome_is_rejected():
    auxiliary = create_quadratic(lambda batch, context: {"metrics": None})
    step = create_method_step(CombinedMethod(create_quadratic(), auxiliary, "b_"))
    with pytest.raises(UserError, match=r"Quadratic\.loss returned metrics of type NoneType"):
        jax.eval_shape(step.compute_loss, jax.eval_shape(step.init_state), step.get_batch_shapes(2))
