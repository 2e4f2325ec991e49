"""The one train step, for any method and any number of devices."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.dtypes import canonicalize_dtype

from data_pipelines.errors import UserError
from data_pipelines.views import count_clips, get_extras_shapes
from temporal_jax.encoders.base import INIT_STREAM, STEP_STREAM, ClipShape, Variables, derive_key
from temporal_jax.methods.base import (
    Batch,
    Context,
    Method,
    Outcome,
    PyTree,
    Teacher,
    Weights,
    compute_outcome,
    register_pytree,
)
from temporal_jax.optimizer import OptimizerConfig
from temporal_jax.training.frozen_parameters import merge_trainable, select_trainable
from temporal_jax.training.state import TrainState

_MAX_METRIC_SIZE = 1024
_RESERVED_METRICS = ("loss", "learning_rate", "gradient_norm")


class StepMetrics(NamedTuple):
    """The results of one update.

    Attributes:
        scalars: The loss, its terms and the other metrics, by name.
        embeddings: The `Outcome.embeddings` of the global batch.
    """

    scalars: dict[str, jax.Array]
    embeddings: jax.Array


@register_pytree("method", "total_steps", "seed")
@dataclasses.dataclass(frozen=True)
class TrainStep:
    """A method and its optimizer, as pure functions that work under `jax.jit`.

    It is an argument of the compiled step, so runs that differ only in seed or length share that.

    Attributes:
        method: The objective, with its encoder.
        optimizer: The `optimizer` section, scaled to the batch size.
        clip_shape: The time, height, width and channels of a clip.
        total_steps: The length of the run, for the schedules.
        seed: Determines the initial weights and all randomness.
        microbatch_count: The number of microbatches whose gradients make one update.
    """

    method: Method
    optimizer: OptimizerConfig
    clip_shape: ClipShape
    total_steps: int
    seed: int
    microbatch_count: int = 1

    def init_state(self, encoder_variables: Variables | None = None) -> TrainState:
        """Returns the state before the first update, with any pretrained `encoder_variables`."""
        method, clip_shape = self.method, self.clip_shape
        encoder = encoder_variables or method.encoder.init_from_seed(clip_shape, self.seed)
        networks = method.networks(derive_key(self.seed, INIT_STREAM), clip_shape)
        weights = Weights.from_variables({"encoder": encoder, **networks})
        teacher_networks = [name for t in method.teachers.values() for name in t.networks]
        if unknown := {*method.rates, *teacher_networks} - weights.params.keys():
            raise UserError(
                f"The method's rates or teachers name the network {min(unknown)!r}. Its networks"
                f" are {', '.join(weights.params)}."
            )
        return TrainState(
            jnp.zeros((), jnp.int32),
            weights,
            self.optimizer.create_transformation().init(self._select_trainable(weights)),
            {name: weights.select_networks(t.networks) for name, t in method.teachers.items()},
            method.memory(clip_shape),
        )

    def create_random_batch(self, batch_size: int, seed: int = 0) -> Batch:
        """Returns a batch of noise from `batch_size` different videos, for a unit test."""
        shapes, rng = self.get_batch_shapes(batch_size), np.random.default_rng(seed)
        batch = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return batch._replace(
            clips=rng.integers(0, 256, shapes.clips.shape, np.uint8),
            video=np.arange(batch_size, dtype=np.int32),
        )

    def get_batch_shapes(self, batch_size: int, channel_count: int = 3) -> Batch:
        """Returns an abstract batch, for tracing."""
        samplers, (*size, _) = self.method.views, self.clip_shape
        clip = jax.ShapeDtypeStruct((count_clips(samplers), *size, channel_count), np.uint8)
        example = clip, np.int32(0), np.int32(0), get_extras_shapes(samplers, size[0])
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((batch_size, *x.shape), canonicalize_dtype(x.dtype)),
            Batch(*example),  # type: ignore[arg-type]
        )

    def compute_loss(self, state: TrainState, batch: Batch) -> Outcome:
        """Returns the method's `loss` at `state`, on one device."""
        return self._compute_outcome(state, batch, self._create_context(state, None))

    def apply_update(
        self, state: TrainState, batch: Batch, axis_name: str | None = None
    ) -> tuple[TrainState, StepMetrics]:
        """Makes one update. With `axis_name`, `batch` is this device's shard of each microbatch."""
        context, total_steps = self._create_context(state, axis_name), self.total_steps
        is_single = self.microbatch_count == 1
        compute_gradients = self._compute_gradients if is_single else self._accumulate_gradients
        state, gradients, (scalars, embeddings) = compute_gradients(state, batch, context)
        if axis_name is not None:
            gradients, scalars = lax.pmean(gradients, axis_name), lax.pmean(scalars, axis_name)

        trainable = self._select_trainable(state.weights)
        updates, optimizer_state = self.optimizer.create_transformation().update(
            self.optimizer.clip_gradients(gradients), state.optimizer_state, trainable
        )
        learning_rate = self.optimizer.compute_learning_rate(state.step, total_steps)
        multipliers, step = dict(self.method.rates), state.step + 1
        multipliers["encoder"] = (
            multipliers.get("encoder", 1) * self.method.encoder.learning_rate_scale
        )
        trainable = {
            name: optax.tree.add_scale(
                old, -learning_rate * multipliers.get(name, 1), updates[name]
            )
            for name, old in trainable.items()
        }
        weights = self._merge_trainable(state.weights, trainable)
        teachers = {
            name: _update_ema(state.teachers[name], weights, teacher, step, total_steps)
            for name, teacher in self.method.teachers.items()
        }
        scalars |= {
            "learning_rate": learning_rate,
            "gradient_norm": optax.tree.norm(gradients),
        }
        state = TrainState(step, weights, optimizer_state, teachers, state.memory)
        return state, StepMetrics(scalars, context.gather(embeddings))

    def _select_trainable(self, weights: Weights) -> dict[str, PyTree]:
        return select_trainable(weights.params, self.method.encoder.frozen_patterns)

    def _merge_trainable(self, weights: Weights, trainable: dict[str, PyTree]) -> Weights:
        patterns = self.method.encoder.frozen_patterns
        return weights._replace(params=merge_trainable(weights.params, trainable, patterns))

    def _create_context(self, state: TrainState, axis_name: str | None) -> Context:
        key = jax.random.fold_in(derive_key(self.seed, STEP_STREAM), state.step)
        return Context(key, axis_name, state.step, self.total_steps)

    def _compute_outcome(self, state: TrainState, batch: Batch, context: Context) -> Outcome:
        arguments = state.weights, state.teachers, state.memory, batch, context
        return compute_outcome(self.method, *arguments)

    def _compute_gradients(
        self, state: TrainState, batch: Batch, context: Context
    ) -> tuple[TrainState, PyTree, StepMetrics]:
        """Also returns the state with its new running statistics and memory."""

        def compute_objective(trainable: PyTree) -> tuple[jax.Array, Outcome]:
            weights = self._merge_trainable(state.weights, trainable)
            outcome = self._compute_outcome(state._replace(weights=weights), batch, context)
            _check_metrics(outcome)
            return outcome.loss, outcome

        trainable = self._select_trainable(state.weights)
        gradients, outcome = jax.grad(compute_objective, has_aux=True)(trainable)
        terms = {f"loss_{name}": value for name, value in outcome.terms.items()}
        scalars = _flatten_metrics({"loss": outcome.loss, **terms, **outcome.metrics})
        weights = Weights(state.weights.params, state.weights.batch_stats | outcome.batch_stats)
        state = state._replace(weights=weights, memory=outcome.memory)
        return state, gradients, StepMetrics(scalars, outcome.embeddings)

    def _accumulate_gradients(
        self, state: TrainState, batch: Batch, context: Context
    ) -> tuple[TrainState, PyTree, StepMetrics]:
        count = self.microbatch_count

        def add_microbatch(
            carry: tuple[TrainState, PyTree], inputs: tuple[Any, Batch]
        ) -> tuple[Any, StepMetrics]:
            (state, total), (index, batch) = carry, inputs
            state, gradients, metrics = self._compute_gradients(state, batch, context.fork(index))
            return (state, optax.tree.add_scale(total, 1 / count, gradients)), metrics

        microbatches = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), batch)
        initial = state, optax.tree.zeros_like(self._select_trainable(state.weights))
        (state, gradients), (scalars, embeddings) = lax.scan(
            add_microbatch, initial, (jnp.arange(count), microbatches)
        )
        return state, gradients, StepMetrics(jax.tree.map(jnp.mean, scalars), embeddings[-1])


def _update_ema(
    average: Weights, weights: Weights, teacher: Teacher, step: jax.Array, total_steps: int
) -> Weights:
    momentum = jnp.asarray(teacher.momentum)
    if teacher.cosine_schedule:
        momentum = 1 - (1 - momentum) * (1 + jnp.cos(jnp.pi * step / total_steps)) / 2
    momentum = jnp.where(step % teacher.update_period == 0, momentum, 1.0)
    return optax.incremental_update(average, weights.select_networks(teacher.networks), momentum)


def _check_metrics(outcome: Outcome) -> None:
    logged_names = {*_RESERVED_METRICS, *(f"loss_{name}" for name in outcome.terms)}
    if reserved := outcome.metrics.keys() & logged_names:
        raise UserError(f"The train step already logs {min(reserved)!r}. Rename that metric.")
    for name, value in [*outcome.terms.items(), *outcome.metrics.items()]:
        if not isinstance(value, jax.typing.ArrayLike | list | tuple):
            raise UserError(
                f"The metric {name!r} has type {type(value).__name__}. Expected a number or an"
                " array."
            )


def _flatten_metrics(metrics: Mapping[str, Any]) -> dict[str, jax.Array]:
    """Replaces each array by its elements, named `NAME/0` and so on."""
    scalars = {}
    for name, value in metrics.items():
        array = jnp.asarray(value, jnp.float32)
        if array.size > _MAX_METRIC_SIZE:
            raise UserError(
                f"The metric {name!r} has shape {array.shape}. The limit is {_MAX_METRIC_SIZE}"
                " elements."
            )
        for index in np.ndindex(array.shape):
            scalars["/".join([name, *map(str, index)])] = array[index]
    return scalars
