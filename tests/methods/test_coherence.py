"""The coherence objective, compared with its closed-form minimum."""

import jax
import numpy as np
import pytest

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.encoders.flow import FlowNetwork
from temporal_jax.methods.base import Context
from tests.helpers import small_configs
from tests.methods.train_steps import assert_trees_close, run_train_step

SGD = small_configs.SGD | {"optimizer__learning_rate": 1.0}
ALL_LOSSES = {f"coherence__{name}_weight": 1 for name in ("temporal", "prediction", "cycle")}


def test_gradient_vanishes_at_the_ridge_solution():
    step = small_configs.create_step("auto", encoder__width=0.02)
    method, state = step.method, small_configs.create_random_state(step)
    batch, context = small_configs.create_batch(step, 0), Context(jax.random.key(0))

    @jax.jit
    def compute_views(variables):
        module, clips = method.encoder.create_module(False), batch.clips
        clips = method.encoder.preprocess_clips(clips)
        energy = module.apply(variables, clips, method=FlowNetwork.compute_energy)
        mixed = method._mix_views(energy, context.fork(1))
        return energy, mixed, module.apply(variables, mixed, method=FlowNetwork.pool_energy).pooled

    @jax.jit
    @jax.grad
    def compute_gradients(params):
        return method.loss(state.weights._replace(params=params), {}, {}, batch, context).loss

    params = state.weights.params
    energy, mixed, views = jax.device_get(compute_views(state.weights.variables("encoder")))
    for view, shift in enumerate((-1, 1)):
        added, partners = (x.reshape(8, -1) for x in (mixed[:, view] - energy, energy))
        partners = np.roll(partners, shift, 0)
        factors = added.sum(1, keepdims=True) / partners.sum(1, keepdims=True)
        np.testing.assert_allclose(added, factors * partners, atol=1e-4)
        assert 0 <= factors.min() < factors.max() <= 2

    initial = compute_gradients(params)["encoder"]
    differences = np.float64(views[:, 0, 0] - views[:, 1, 0])
    covariance = differences.T @ differences / 8 / (np.square(differences).mean() + 1e-8)
    identity = np.eye(len(covariance))
    minimum = -0.92 * np.linalg.solve(covariance + 1.5 * identity, covariance)
    final = compute_gradients({"encoder": params["encoder"] | {"projection": minimum}})["encoder"]
    assert np.abs(final["projection"]).max() < 1e-3 * np.abs(initial.pop("projection")).max()
    assert not any(gradient.any() for gradient in jax.tree.leaves(initial))


@pytest.mark.slow
@pytest.mark.parametrize("losses", [{}, ALL_LOSSES], ids=["default", "all"])
def test_one_device_equals_four(losses):
    step = small_configs.create_step("auto", **SGD, **losses)
    state, batch = small_configs.create_random_state(step), small_configs.create_batch(step, 0)
    (one, metrics), (four, other_metrics) = (run_train_step(step, state, batch, n) for n in (1, 4))
    assert_trees_close(metrics.scalars, other_metrics.scalars)
    changes = (
        jax.tree.map(lambda new, old: new - old, s.weights.params, state.weights.params)
        for s in (one, four)
    )
    assert_trees_close(*changes)
    assert ("direction_accuracy" in metrics.scalars) == bool(losses)


def test_other_backbone_is_rejected():
    values = small_configs.load_config("cep_small").values
    del values["cep"]
    values["coherence"] = small_configs.load_config("auto").values["coherence"]
    with pytest.raises(UserError, match=r"needs encoder\.name=flow"):
        temporal_jax.create_train_step(values)
