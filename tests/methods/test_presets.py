"""Every preset's method, on batches from the loader."""

import contextlib
import itertools

import jax
import numpy as np
import pytest

from data_pipelines import loader, sources
from data_pipelines.clip_reader import ClipReader
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.config.serialization import flatten_config
from temporal_jax.methods import Batch
from temporal_jax.sweeps import grid
from temporal_jax.tasks import create_task
from temporal_jax.training.train_step import TrainStep
from temporal_jax_configs import PRESETS
from tests.helpers import small_configs


@pytest.mark.parametrize("preset", small_configs.mark_slow_except(PRESETS, "mixed", "rspnet_small"))
def test_preset_updates_every_network(preset, videos):
    """Presets that differ only in the overridden keys share their compiled step."""
    overrides = {"optimizer__learning_rate": 0.01, "optimizer__reference_batch": 0}
    overrides["optimizer__weight_decay"] = 0  # It would change a network that gets no gradient.
    if "mixed" not in load_config(preset).values and "auto" not in preset:
        overrides |= {"encoder__name": "one_layer", "encoder__remat": False}
    step = small_configs.create_step(preset, **overrides)
    reader = ClipReader(small_configs.create_config(preset).clip, step.method.views)
    initial = state = small_configs.create_random_state(step)
    batches = loader.stream_batches(sources.open_dataset(videos).train, reader, 8, 0)
    with contextlib.closing(batches):
        for examples in itertools.islice(batches, 2):  # A memory bank is empty in the first step.
            batch = Batch(examples.clips, examples.video, examples.label, examples.extras)
            state, metrics = jax.device_get(jax.jit(TrainStep.apply_update)(step, state, batch))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((state, metrics)))
    # Otherwise the second step would compile again.
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, initial)
    is_unchanged = jax.tree.map(np.array_equal, initial.weights.params, state.weights.params)
    assert [name for name, tree in is_unchanged.items() if all(jax.tree.leaves(tree))] == []


def list_sweep_configs(preset):
    values, grids = load_config(preset)
    plan = grid.create_plan(parse_config(values), grids, ["seed"], {})
    return [trial.config for trial in plan.trials]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["cep_ablations", "cep_ablations_small"])
def test_ablations_cover_table_two(preset):
    configs = list_sweep_configs(preset)
    sections = [config.methods["cep"] for config in configs]
    losses = {(c.prediction_weight > 0, c.cycle_weight > 0, c.shared_predictor) for c in sections}
    assert losses == {
        (False, True, False),
        (True, False, True),
        (True, False, False),
        (True, True, False),
    }
    banks = {(section.bank, section.proxy_momentum) for section in sections}
    assert banks >= {("static", 0.9), ("dynamic", 0.1), ("dynamic", 0.9)}
    keys = "cep.obfuscate", "encoder.norm", "clip.fps", "cep.embedding_size", "cep.preserve_time"
    for key in keys:
        assert len({flatten_config(config)[key] for config in configs}) == 2
    for config in configs:
        create_task(config).method.check_clip_shape(config.clip.shape)


def test_table_two_has_paper_sizes():
    rows = [flatten_config(config) for config in list_sweep_configs("cep_ablations")]
    sizes = [(row["clip.size"], row["cep.embedding_size"]) for row in rows]
    # The baseline, (a), (b) to (e), and the two other rows of (f).
    assert sizes == [(224, 4096), *[(128, 4096)] * 4, *[(224, 4096)] * 7, *[(224, 2048)] * 2]


@pytest.mark.parametrize("suffix", ["", "_small"])
def test_table_three_ends_with_rows_of_table_two(suffix):
    configs = list_sweep_configs(f"cep_cycle_ablation{suffix}")
    total_steps = configs[-1].train.steps
    points = [
        (c.methods["cep"].cycle_weight, round(c.train.steps / total_steps, 2)) for c in configs
    ]
    assert points == list(itertools.product((0, 0.1), (0.33, 0.67, 1)))
    assert [configs[2], configs[5]] == list_sweep_configs(f"cep_ablations{suffix}")[3:5]
