"""The sum of two objectives on one encoder."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from data_pipelines.views import Draw, Views, count_clips
from temporal_jax.encoders.base import ClipShape, Encoder, Variables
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

_BASE_STREAM, _AUXILIARY_STREAM = range(2)
_AUXILIARY_INIT_STREAM = 1 << 16
# The keys of each method's state in a checkpoint.
_BASE_KEY, _AUXILIARY_KEY = "host", "guest"
_LABEL_KEY = "/label"


@register_pytree("base_method", "auxiliary_method")
@dataclasses.dataclass(frozen=True)
class CombinedMethod(Method):
    """Sums two methods, each of which samples its own clips from the same video.

    The names of the auxiliary method's networks (except `encoder`), teachers, extras and metrics
    start with `prefix`. More methods are combined by nesting.
    """

    base_method: Method
    auxiliary_method: Method
    prefix: str

    @property
    def encoder(self) -> Encoder:  # type: ignore[override]
        return self.base_method.encoder

    @property
    def views(self) -> tuple[Views, ...]:
        auxiliary = enumerate(self.auxiliary_method.views)
        return (
            *self.base_method.views,
            *(_PrefixedSampler(sampler, self.prefix, index == 0) for index, sampler in auxiliary),
        )

    @property
    def teachers(self) -> Mapping[str, Teacher]:
        auxiliary = {
            name: dataclasses.replace(
                teacher, networks=tuple(map(self._add_prefix, teacher.networks))
            )
            for name, teacher in self.auxiliary_method.teachers.items()
        }
        return self._merge_names(self.base_method.teachers, auxiliary)

    @property
    def rates(self) -> Mapping[str, float]:
        return self._merge_names(self.base_method.rates, self.auxiliary_method.rates)

    def check_clip_shape(self, clip_shape: ClipShape) -> None:
        self.base_method.check_clip_shape(clip_shape)
        self.auxiliary_method.check_clip_shape(clip_shape)

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        auxiliary_key = jax.random.fold_in(key, _AUXILIARY_INIT_STREAM + self._count_auxiliaries())
        return self._merge_names(
            self.base_method.networks(key, clip_shape),
            self.auxiliary_method.networks(auxiliary_key, clip_shape),
        )

    def memory(self, clip_shape: ClipShape) -> PyTree:
        return {
            _BASE_KEY: self.base_method.memory(clip_shape),
            _AUXILIARY_KEY: self.auxiliary_method.memory(clip_shape),
        }

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        split_index = count_clips(self.base_method.views)
        base_batch = batch._replace(clips=batch.clips[:, :split_index])
        base_context = context.fork(_BASE_STREAM)
        base = compute_outcome(
            self.base_method, weights, teachers, memory[_BASE_KEY], base_batch, base_context
        )
        weights = weights._replace(batch_stats=weights.batch_stats | base.batch_stats)
        extras = self._select_auxiliary(batch.extras)
        auxiliary = compute_outcome(
            self.auxiliary_method,
            Weights(*map(self._select_auxiliary, weights)),
            {
                name: Weights(*map(self._select_auxiliary, teachers[self._add_prefix(name)]))
                for name in self.auxiliary_method.teachers
            },
            memory[_AUXILIARY_KEY],
            Batch(batch.clips[:, split_index:], batch.video, extras.pop(_LABEL_KEY), extras),
            context.fork(_AUXILIARY_STREAM),
        )
        return Outcome(
            base.loss + auxiliary.loss,
            self._merge_names(base.terms, auxiliary.terms),
            self._merge_names(base.metrics, auxiliary.metrics),
            base.embeddings,
            self._merge_names(base.batch_stats, auxiliary.batch_stats),
            {_BASE_KEY: base.memory, _AUXILIARY_KEY: auxiliary.memory},
        )

    def _count_auxiliaries(self) -> int:
        """Returns the number of auxiliary methods nested in `base_method`."""
        base = self.base_method
        return base._count_auxiliaries() + 1 if isinstance(base, CombinedMethod) else 0

    def _add_prefix(self, name: str) -> str:
        return name if name == "encoder" else self.prefix + name

    def _merge_names(self, base: Mapping[str, Any], auxiliary: Mapping[str, Any]) -> dict[str, Any]:
        return {**base, **{self._add_prefix(name): value for name, value in auxiliary.items()}}

    def _select_auxiliary(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name.removeprefix(self.prefix): value
            for name, value in values.items()
            if name == "encoder" or name.startswith(self.prefix)
        }


@dataclasses.dataclass(frozen=True)
class _PrefixedSampler:
    """Prefixes the keys of a sampler's extras. With `has_label`, they include its label."""

    sampler: Views
    prefix: str
    has_label: bool

    @property
    def looks(self) -> Sequence[int]:
        return self.sampler.looks

    @property
    def span(self) -> int:
        return self.sampler.span

    def draw(self, frames: int, room: int, rng: np.random.Generator) -> Draw:
        draw = self.sampler.draw(frames, room, rng)
        label = {_LABEL_KEY: np.asarray(draw.label, np.int32)} if self.has_label else {}
        extras = {self.prefix + key: value for key, value in {**draw.extras, **label}.items()}
        return draw._replace(extras=extras)
