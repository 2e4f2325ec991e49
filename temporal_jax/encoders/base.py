"""The interface of an encoder: pure functions of its Flax variables."""

import abc
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

Variables = Mapping[str, Any]
NormFactory = Callable[..., nn.Module]
ClipShape = tuple[int, ...]
# The random streams that derive from a config's seed.
INIT_STREAM, STEP_STREAM = range(2)


class EncoderOutput(NamedTuple):
    """An encoder's outputs for some clips.

    Attributes:
        feature_map: The last activations, `[..., time, height, width, features]`.
        pooled: The float32 embedding of each clip, `[..., features]`.
    """

    feature_map: Float[Array, "... t h w f"]
    pooled: Float[Array, "... f"]


class Encoder(abc.ABC):
    """A hashable network definition. Clips are uint8, or floats from 0 to 1."""

    name: str
    # The training keys of a video encoder's section, for encoders that lack them.
    initial_weights = ""
    learning_rate_scale = 1.0

    @property
    def frozen_patterns(self) -> str:
        """The glob patterns of the parameters that are never updated, separated by commas."""
        return ""

    @abc.abstractmethod
    def init(self, key: jax.Array, clips: Shaped[Array, "b g t h w c"]) -> Variables:
        """Returns the initial `params` and `batch_stats`."""

    @abc.abstractmethod
    def apply(self, variables: Variables, clips: Shaped[Array, "... t h w c"]) -> EncoderOutput:
        """Encodes in inference mode, in which no clip affects another."""

    @abc.abstractmethod
    def apply_training(
        self,
        variables: Variables,
        clips: Shaped[Array, "b g t h w c"],
        keys: jax.Array,
        axis_name: str | None = None,
    ) -> tuple[EncoderOutput, Variables]:
        """Encodes with batch statistics and dropout. Also returns the updated `batch_stats`.

        Args:
            variables: The `params` and `batch_stats`.
            clips: This device's examples.
            keys: One random key for each of the `b` examples.
            axis_name: The mapped axis over devices, if any.
        """

    def init_from_seed(self, clip_shape: ClipShape, seed: int) -> Variables:
        """Returns the initial variables, which are the same for every method."""
        key = jax.random.split(derive_key(seed, INIT_STREAM))[0]
        return self.init(key, jnp.zeros((1, 1, *clip_shape)))

    def get_variable_shapes(self, clip_shape: ClipShape) -> Variables:
        return _trace_shapes(self, clip_shape)[0]

    def get_output_shapes(self, clip_shape: ClipShape) -> EncoderOutput:
        """Returns the abstract outputs for a batch of one clip in one group."""
        return _trace_shapes(self, clip_shape)[1]

    def get_feature_count(self, clip_shape: ClipShape) -> int:
        return self.get_output_shapes(clip_shape).pooled.shape[-1]


def derive_key(seed: int, stream: int) -> jax.Array:
    return jax.random.fold_in(jax.random.key(seed), stream)


def to_unit_range(clips: Shaped[Array, "..."]) -> Float[Array, "..."]:
    """Scales uint8 clips to the range 0 to 1, and returns floating-point clips unchanged."""
    if clips.dtype == jnp.uint8:
        return clips.astype(jnp.float32) / 255
    if not jnp.issubdtype(clips.dtype, jnp.floating):
        raise TypeError(f"clips has dtype {clips.dtype}. Expected uint8, or floats from 0 to 1.")
    return clips


def global_average_pool(feature_map: Float[Array, "... t h w f"]) -> Float[Array, "... f"]:
    """Averages over time, height and width, in float32."""
    return feature_map.mean((-4, -3, -2), dtype=jnp.float32)


@functools.lru_cache(32)
def _trace_shapes(encoder: Encoder, clip_shape: ClipShape) -> tuple[Variables, EncoderOutput]:
    def init_and_apply() -> tuple[Variables, EncoderOutput]:
        variables = encoder.init_from_seed(clip_shape, 0)
        return variables, encoder.apply(variables, jnp.zeros((1, 1, *clip_shape)))

    return jax.eval_shape(init_and_apply)
