"""A first-in, first-out memory bank of features or clips."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import serialization
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Int, Shaped

from data_pipelines.views import FIRST_MOMENT_ID

_EMPTY_SLOT = -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bank:
    """A first-in, first-out memory bank, for use as a method's `memory`.

    Attributes:
        entries: The stored arrays, `[slots, ...]`.
        video_indices: The video of each entry, or -1 for an empty slot.
        write_index: The next slot to overwrite.
    """

    entries: Shaped[Array, "slots ..."]
    video_indices: Int[Array, " slots"]
    write_index: Int[Array, ""]

    @classmethod
    def empty(cls, slot_count: int, shape: tuple[int, ...], dtype: DTypeLike) -> "Bank":
        """Returns a bank with `slot_count` empty slots for entries of `shape` and `dtype`."""
        video_indices = jnp.full(slot_count, _EMPTY_SLOT, jnp.int32)
        return cls(jnp.zeros((slot_count, *shape), dtype), video_indices, jnp.zeros((), jnp.int32))

    def push(self, entries: jax.Array, video_indices: jax.Array) -> "Bank":
        """Returns the bank with its oldest entries replaced by `entries`."""
        slot_count = len(self.video_indices)
        entries, video_indices = entries[-slot_count:], video_indices[-slot_count:]
        slots = (self.write_index + jnp.arange(len(entries))) % slot_count
        return Bank(
            self.entries.at[slots].set(entries),
            self.video_indices.at[slots].set(video_indices),
            (self.write_index + len(entries)) % slot_count,
        )

    def sample_slots(self, key: jax.Array, count: int) -> Int[Array, " count"]:
        """Samples `count` distinct slots, and empty ones only if too few are filled."""
        is_filled = self.video_indices != _EMPTY_SLOT
        return jax.lax.top_k(jax.random.uniform(key, is_filled.shape) + is_filled, count)[1]


serialization.register_serialization_state(
    Bank,
    lambda bank: {"entries": bank.entries, "video": bank.video_indices, "cursor": bank.write_index},
    lambda _, stored: Bank(stored["entries"], stored["video"], stored["cursor"]),
)


def is_easy_negative(
    anchor_videos: Int[Array, " b"], candidate_videos: Int[Array, " n"]
) -> Bool[Array, "b n"]:
    """Marks the candidates that are negatives of each anchor, given the `Batch.video` of both.

    Those are from another video, or from a distant moment of the same recording. An empty slot of
    a `Bank` is never one.
    """
    anchors = anchor_videos[:, None]
    is_distant = jnp.abs(candidate_videos - anchors) > (anchors >= FIRST_MOMENT_ID)
    return is_distant & (candidate_videos != _EMPTY_SLOT)
