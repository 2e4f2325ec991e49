"""Runs train steps on one or several devices, and defines a method whose gradient is known."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from temporal_jax import methods
from temporal_jax.augmentation import AugmentationConfig
from temporal_jax.encoders import VideoEncoder
from temporal_jax.encoders.backbone import ConvBackboneConfig
from temporal_jax.optimizer import OptimizerConfig
from temporal_jax.training.replication import ReplicatedStep
from temporal_jax.training.train_step import TrainStep
from tests.helpers import small_configs

ENCODER = VideoEncoder(
    "one_layer", backbone_config=ConvBackboneConfig(), factory=small_configs.OneLayer
)
PLAIN_SGD = OptimizerConfig("sgd", 0.1, 0.0, 0.0, "constant", 0)


class ExtrasSampler:
    """One clip, with a random label that its extras repeat."""

    looks, span = (0,), 1

    def draw(self, frames, room, rng):
        label = int(rng.integers(100))
        extras = {"offsets": label + np.array([0.25, 0.5])}
        return methods.Draw(np.arange(frames)[None], label, extras)


@dataclasses.dataclass(frozen=True)
class QuadraticConfig:
    """`get_fields(batch, context)` returns replacements for fields of the `Outcome`."""

    get_fields: Callable = lambda batch, context: {}
    samplers: tuple = (methods.Adjacent(1),)


class Quadratic(methods.VideoMethod):
    """Minimizes half the squared norm of `head`, whose gradient is therefore its value."""

    recipe: QuadraticConfig

    @property
    def views(self):
        return self.recipe.samplers

    def networks(self, key, clip_shape):
        params = {"kernel": jax.random.normal(key, (2, 3)), "bias": jnp.ones(3)}
        return {"head": {"params": params}}

    def loss(self, weights, teachers, memory, batch, context):
        loss = sum(jnp.square(x).sum() for x in weights.params["head"].values()) / 2
        outcome = methods.Outcome(loss, {}, {}, jnp.zeros((len(batch.video), 1, 1)), {})
        return outcome._replace(**self.recipe.get_fields(batch, context))


def create_quadratic(*arguments, method_class=Quadratic, **keywords):
    config = QuadraticConfig(*arguments, **keywords)
    return method_class(ENCODER, AugmentationConfig(), config)


def create_method_step(method, optimizer=PLAIN_SGD, microbatch_count=1):
    return TrainStep(method, optimizer, (2, 16, 16, 3), 7, 0, microbatch_count)


def run_train_step(step, state, batch, device_count=1):
    """Returns the next state and the metrics. Each scalar has a leading axis of length 1."""
    replicated = ReplicatedStep(step, jax.devices()[:device_count])
    results = replicated.run_steps(replicated.replicate_tree(state), replicated.shard_batch(batch))
    return replicated.copy_to_host(results)


def assert_trees_close(expected, actual):
    def assert_arrays_close(a, b):
        np.testing.assert_allclose(a, b, atol=1e-5 + 2e-3 * np.abs(a).max())

    jax.tree.map(assert_arrays_close, expected, actual)
