"""The interface between the train step and a method."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt8

from data_pipelines.errors import UserError
from data_pipelines.views import Views
from temporal_jax.encoders.base import ClipShape, Encoder, Variables

PyTree = Any


def register_pytree[T](*data_fields: str) -> Callable[[type[T]], type[T]]:
    """Registers a dataclass as a pytree. Only its other, static fields cause recompilation."""

    def register_class(cls: Any) -> Any:
        static = [field.name for field in dataclasses.fields(cls) if field.name not in data_fields]
        return jax.tree_util.register_dataclass(cls, data_fields=data_fields, meta_fields=static)

    return register_class


class Batch(NamedTuple):
    """One device's examples.

    Attributes:
        clips: uint8 `[batch, group, time, height, width, 3]`, with a group for each sampled clip.
        video: The index of each example's video or, for long recordings, an ID of its moment.
            `is_easy_negative` compares either.
        label: The `label` of each `Draw` or, in fine-tuning, the index of the video's class.
        extras: The `extras` of each `Draw`, stacked.
    """

    clips: UInt8[Array, "b g t h w c"]
    video: Int[Array, " b"]
    label: Int[Array, " b"]
    extras: dict[str, jax.Array] = {}  # noqa: RUF012


class Weights(NamedTuple):
    """The Flax variables of several networks. The network called `encoder` is the backbone.

    Attributes:
        params: The parameters, by network name.
        batch_stats: The running statistics, by network name.
    """

    params: dict[str, PyTree]
    batch_stats: dict[str, PyTree]

    @staticmethod
    def from_variables(networks: Mapping[str, Variables]) -> "Weights":
        """Combines the Flax variables of each network."""
        return Weights(
            {name: variables.get("params", {}) for name, variables in networks.items()},
            {name: variables.get("batch_stats", {}) for name, variables in networks.items()},
        )

    def variables(self, network: str) -> dict[str, PyTree]:
        """Returns the Flax variables of one network."""
        return {"params": self.params[network], "batch_stats": self.batch_stats[network]}

    def select_networks(self, networks: tuple[str, ...]) -> "Weights":
        """Returns the weights of the named networks."""
        return Weights.from_variables({name: self.variables(name) for name in networks})

    def train(
        self, network: str, module: nn.Module, *arguments: Any, **keywords: Any
    ) -> tuple[Any, dict[str, PyTree]]:
        """Applies `module` with the variables of `network`, and mutable `batch_stats`.

        Returns:
            The module's output, and `{network: updated batch_stats}`.
        """
        output, updated = module.apply(
            self.variables(network), *arguments, mutable="batch_stats", **keywords
        )
        return output, {network: updated.get("batch_stats", {})}


@dataclasses.dataclass(frozen=True)
class Teacher:
    """An exponential moving average of some networks.

    Attributes:
        networks: The names of the averaged networks.
        momentum: The weight of the old average in an update.
        update_period: The number of steps between updates.
        cosine_schedule: Raises the momentum to 1 over the run.
    """

    networks: tuple[str, ...]
    momentum: float
    update_period: int = 1
    cosine_schedule: bool = False


@register_pytree("key", "step", "total_steps")
@dataclasses.dataclass(frozen=True)
class Context:
    """The randomness, devices and progress of one train step.

    Attributes:
        key: A random key that depends on the seed and the step, and is equal on all devices.
        axis_name: The mapped axis over devices, or None on a single device.
        step: The number of updates so far, as a traced integer.
        total_steps: `train.steps`, as a traced integer.
    """

    key: jax.Array
    axis_name: str | None = None
    step: jax.Array | int = 0
    total_steps: jax.Array | int = 1

    def fork(self, stream: int | jax.Array) -> "Context":
        """Returns a context whose randomness is independent for each value of `stream`."""
        return dataclasses.replace(self, key=jax.random.fold_in(self.key, stream))

    def get_global_indices(self, row_count: int) -> Int[Array, " row_count"]:
        """Returns the indices of this device's `row_count` rows among those of all devices."""
        device_index = 0 if self.axis_name is None else lax.axis_index(self.axis_name)
        return device_index * row_count + jnp.arange(row_count)

    def keys(self, rows: int) -> jax.Array:
        """Returns a key for each of this device's `rows`, independent of the device count."""
        return jax.vmap(jax.random.fold_in, (None, 0))(self.key, self.get_global_indices(rows))

    def create_dropout_mask(self, shape: tuple[int, ...], rate: float) -> jax.Array:
        """Returns a mask with mean 1, whose first axis is this device's rows."""
        sample_mask = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, shape[1:]))
        return sample_mask(self.keys(shape[0])) / (1 - rate)

    def gather(self, x: jax.Array) -> jax.Array:
        """Concatenates the rows of `x` from all devices."""
        return x if self.axis_name is None else lax.all_gather(x, self.axis_name, tiled=True)

    @property
    def device_count(self) -> int:
        """The number of devices in the job."""
        return 1 if self.axis_name is None else lax.axis_size(self.axis_name)


class Outcome(NamedTuple):
    """The result of a method's `loss`.

    Attributes:
        loss: The scalar to minimize, as a mean over this device's examples.
        terms: The unweighted loss terms by name. Each is logged as `loss_NAME`.
        metrics: Other values to log, averaged over devices and steps. The elements of an array are
            logged as `NAME/0`, `NAME/1` and so on.
        embeddings: `[batch, group, features]`, for the detection of collapse.
        batch_stats: The running statistics that changed, by network name.
        memory: The method's updated state, which must be equal on all devices.
    """

    loss: Float[Array, ""]
    terms: dict[str, jax.Array]
    metrics: dict[str, jax.Array]
    embeddings: Float[Array, "b g d"]
    batch_stats: dict[str, PyTree]
    memory: PyTree = {}  # noqa: RUF012


class Method(abc.ABC):
    """A training objective. It is a pytree, and its functions are pure."""

    encoder: Encoder
    # In a config with several methods, the first in this order is the base method.
    combination_order: ClassVar[int] = 0

    @property
    @abc.abstractmethod
    def views(self) -> tuple[Views, ...]:
        """The clip samplers. A batch has the clips of each, in order."""

    @property
    def teachers(self) -> Mapping[str, Teacher]:
        """The moving averages that the train step maintains, by name."""
        return {}

    @property
    def rates(self) -> Mapping[str, float]:
        """Learning-rate multipliers, by network name."""
        return {}

    def get_training_size(self, size: int) -> int:
        """Returns the height and width of the clips to train on, given `clip.size`."""
        return size

    def check_clip_shape(self, clip_shape: ClipShape) -> None:  # noqa: B027
        """Raises `UserError` if the method cannot train on clips of this shape."""

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        """Returns the initial variables of each network except `encoder`, by name."""
        return {}

    def memory(self, clip_shape: ClipShape) -> PyTree:
        """Returns the initial value of any other state that persists between steps."""
        return {}

    @abc.abstractmethod
    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        """Evaluates the objective, which is differentiated with respect to `weights.params`."""


def compute_outcome(
    method: Method,
    weights: Weights,
    teachers: Mapping[str, Weights],
    memory: PyTree,
    batch: Batch,
    context: Context,
) -> Outcome:
    """Calls `method.loss`, and raises `UserError` if its result is malformed."""
    outcome, caller = method.loss(weights, teachers, memory, batch, context), type(method).__name__

    def create_error(actual: str, expected: str) -> UserError:
        return UserError(f"{caller}.loss returned {actual}. Expected {expected}.")

    if not isinstance(outcome, Outcome):
        raise create_error(type(outcome).__name__, "a methods.Outcome")
    if getattr(outcome.loss, "shape", None) != () or jnp.isdtype(outcome.loss.dtype, "integral"):
        raise create_error(
            f"loss={_describe_arrays(outcome.loss)}", "a floating-point scalar array"
        )
    if getattr(outcome.embeddings, "ndim", 0) < 2:
        actual = f"embeddings={_describe_arrays(outcome.embeddings)}"
        raise create_error(actual, "[batch, group, features]")
    for field in ("terms", "metrics", "batch_stats"):
        if not isinstance(value := getattr(outcome, field), Mapping):
            raise create_error(f"{field} of type {type(value).__name__}", "a dict")
    if unknown := outcome.batch_stats.keys() - weights.params.keys():
        expected = f"the name of a network: {', '.join(weights.params)}"
        raise create_error(f"the batch_stats key {min(unknown)!r}", expected)
    actual, expected = _describe_arrays(outcome.memory), _describe_arrays(memory)
    if actual != expected:
        raise create_error(f"memory={actual}", f"{expected}, as in its memory argument")
    return outcome


def _describe_arrays(tree: PyTree) -> str:
    """Returns the structure, dtypes and shapes of `tree`, such as `{'sum': 'float32[8]'}`."""

    def describe_leaf(leaf: Any) -> str:
        if not isinstance(leaf, jax.typing.ArrayLike):
            return type(leaf).__name__
        return f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}"

    return str(jax.tree.map(describe_leaf, tree))
