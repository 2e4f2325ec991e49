import jax
import jax.numpy as jnp

from temporal_jax.methods.memory_bank import Bank, is_easy_negative


def push_videos(bank, videos):
    return bank.push(jnp.array(videos, jnp.float32)[:, None], jnp.array(videos))


def test_push_replaces_oldest_entries():
    bank = push_videos(push_videos(Bank.empty(5, (1,), jnp.float32), [0, 1, 2]), [3, 4, 5, 6])
    assert sorted(bank.video_indices.tolist()) == [2, 3, 4, 5, 6]
    assert bank.entries[:, 0].tolist() == bank.video_indices.tolist()


def test_oversized_push_keeps_last_entries():
    bank = push_videos(Bank.empty(5, (1,), jnp.float32), list(range(10, 17)))
    assert sorted(bank.video_indices.tolist()) == [12, 13, 14, 15, 16]


def test_sampling_prefers_distinct_filled_slots():
    bank = push_videos(Bank.empty(50, (1,), jnp.float32), [7, 8, 9])
    videos = bank.video_indices[bank.sample_slots(jax.random.key(0), 4)]
    assert sorted(videos.tolist()) == [-1, 7, 8, 9]
    slots = {int(bank.sample_slots(jax.random.key(seed), 1)[0]) for seed in range(30)}
    assert slots == {0, 1, 2}


def test_negatives_are_filled_slots_of_other_videos():
    bank = push_videos(Bank.empty(3, (1,), jnp.float32), [0, 4])
    mask = is_easy_negative(jnp.array([0, 4, 5]), bank.video_indices)
    assert mask.tolist() == [[False, True, False], [True, False, False], [True, True, False]]
