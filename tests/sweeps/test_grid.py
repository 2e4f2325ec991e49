import pytest

from data_pipelines.errors import UserError
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.sweeps.grid import create_plan


def create_preset_plan(preset, extra_grid):
    values, grids = load_config(preset)
    return create_plan(parse_config(values), grids, [], extra_grid)


def test_oversized_grid_raises():
    with pytest.raises(UserError, match=r"39,800 runs.*10,000"):
        create_preset_plan("cep_small", {"seed": range(200), "train.steps": range(1, 200)})


@pytest.mark.parametrize(
    ("preset", "unit_count", "stride", "spacings"),
    [
        ("mixed_shapes", 120, 30, (2, 5, 20)),
        ("mixed_coil20", 400, 100, (2, 3, 5, 10, 20, 50)),
        ("mixed_fish", 600, 100, (2, 3, 5, 10, 20, 50)),
    ],
)
def test_preset_grid_follows_paper(preset, unit_count, stride, spacings):
    configs = [trial.config for trial in create_preset_plan(preset, {}).trials]
    configs = [config for config in configs if config.scenes.objects == 1]
    assert {(c.encoder.units, c.scenes.label_every) for c in configs} == {(unit_count, spacings)}
    assert {config.seed for config in configs} == {0, 1, 2, 3}
    sections = [config.methods["mixed"] for config in configs]
    for objective in ("paper", "standardised"):
        matching = [section for section in sections if section.objective == objective]
        assert {s.invariant_units for s in matching} >= set(range(stride, unit_count + 1, stride))
        assert len({section.alpha for section in matching}) > 1
    assert len({section.beta for section in sections}) > 1
