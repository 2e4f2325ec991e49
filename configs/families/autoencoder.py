"""Presets for the mixed-representation autoencoder and its paper's three experiments."""

from collections.abc import Sequence

from ml_collections import ConfigDict

from temporal_jax_configs.base import create_base_config
from temporal_jax_configs.preset import Grid, Preset, attach_sweep

_SEEDS = (0, 1, 2, 3)


@Preset
def mixed() -> ConfigDict:
    """The mixed-representation autoencoder, with the standardized objective, on your videos.

    It encodes single frames. Use a video method such as `cep_small` to recognize actions.
    """
    config = create_base_config()
    del config.augment
    config.scenes = {
        "name": "none",
        "objects": 1,
        "train_on": "half",
        "splits": ("paper", "held_out"),
        "label_every": (2, 3, 5, 10, 20, 50),
    }
    config.encoder = {"name": "dense", "units": 400, "colour": False}
    config.mixed = {
        "objective": "standardised",
        "invariant_units": 100,
        "alpha": 0.3,
        "beta": 1.0,
        "rho": 0.1,
        "decorrelation": 3.0,
    }
    config.clip.update(frames=4, size=48, min_crop_area=0.6)
    config.optimizer.update(learning_rate=3e-3, weight_decay=0.0, warmup_steps=20)
    config.train.update(
        steps=1000, batch_size=32, log_every=50, checkpoint_every=1000, validate_every=500
    )
    return config


def _create_scenes_config(scenes_name: str) -> ConfigDict:
    """Returns a config that trains on frame pairs of the generated data set `scenes_name`."""
    config = mixed.get_config()
    config.scenes.name = scenes_name
    config.clip.frames = 2
    config.mixed.update(alpha=3.0, rho=0.03)
    config.train.update(steps=600, batch_size=128, validate_every=150, patience=2)
    return config


def _create_dense_grids(
    unit_count: int, unit_step: int, objective: str, alpha: Sequence[float], beta: Sequence[float]
) -> list[Grid]:
    """Returns a grid without invariant units, and one with each multiple of `unit_step`."""
    # Disable the collapse check so that collapsed runs are still scored.
    common: Grid = {"seed": _SEEDS, "mixed.beta": beta, "train.collapse_ratio": (0.0,)}
    counts = tuple(range(unit_step, unit_count + 1, unit_step))
    return [
        common
        | {"mixed.objective": ("paper",), "mixed.invariant_units": (0,), "mixed.alpha": (0,)},
        common
        | {"mixed.objective": (objective,), "mixed.invariant_units": counts, "mixed.alpha": alpha},
    ]


def _create_convolutional_grid(invariant_units: Sequence[int]) -> Grid:
    """Returns a grid for the `conv` encoder, which needs more steps with smaller batches."""
    return {
        "seed": _SEEDS,
        "encoder.name": ("conv",),
        "mixed.invariant_units": invariant_units,
        "optimizer.learning_rate": (0.01,),
        "train.batch_size": (32,),
        "train.steps": (1000,),
    }


def _create_shapes_sweep() -> list[Grid]:
    grids = [
        *_create_dense_grids(120, 30, "paper", alpha=(1.5, 3.0, 6.0, 12.0), beta=(0.1, 1.0)),
        *_create_dense_grids(120, 30, "standardised", alpha=(0.3, 1.0, 3.0), beta=(0.1, 1.0)),
        _create_convolutional_grid((0, 120)) | {"mixed.decorrelation": (6.0,)},
    ]
    # The paper's protocol trains on every frame, so the held-out protocol needs separate runs.
    protocols: list[Grid] = [
        {"scenes.train_on": ("all",), "scenes.splits": (("paper",),)},
        {"scenes.train_on": ("half",), "scenes.splits": (("held_out",),)},
    ]
    return [grid | protocol for grid in grids for protocol in protocols]


@attach_sweep(_create_shapes_sweep)
@Preset
def mixed_shapes() -> ConfigDict:
    """The mixed-representation paper's shapes: 2,200 generated frames, 120 units."""
    config = _create_scenes_config("shapes")
    config.scenes.label_every = (2, 5, 20)
    config.clip.size = 12
    config.encoder.units = 120
    config.mixed.invariant_units = 90
    config.optimizer.learning_rate = 0.04
    config.train.update(steps=1500, log_every=250, checkpoint_every=1500, validate_every=250)
    return config


def _create_coil20_sweep() -> list[Grid]:
    return [
        *_create_dense_grids(400, 100, "paper", alpha=(3.0, 10.0), beta=(0.1, 1.0)),
        *_create_dense_grids(400, 100, "standardised", alpha=(1.0, 3.0), beta=(1.0,)),
        _create_convolutional_grid((0, 100, 400)),
        _create_convolutional_grid((0, 100))
        | {"scenes.objects": (2,), "scenes.label_every": ((2,),)},
    ]


@attach_sweep(_create_coil20_sweep)
@Preset
def mixed_coil20() -> ConfigDict:
    """The mixed-representation paper's COIL-20 variant: 28,800 frames, 400 units.

    Set `data.path` to the directory or zip archive of the processed COIL-20 images.
    """
    config = _create_scenes_config("coil20")
    config.encoder.units = 400
    config.mixed.invariant_units = 100
    config.optimizer.learning_rate = 0.005
    return config


def _create_fish_sweep() -> list[Grid]:
    return [
        *_create_dense_grids(600, 100, "paper", alpha=(1.0, 3.0), beta=(1.0,)),
        *_create_dense_grids(600, 300, "paper", alpha=(1.0, 3.0), beta=(0.1,)),
        *_create_dense_grids(600, 100, "standardised", alpha=(1.0,), beta=(1.0,)),
        *_create_dense_grids(600, 300, "standardised", alpha=(3.0,), beta=(1.0,)),
        _create_convolutional_grid((0, 100, 600)) | {"mixed.rho": (0.1,), "train.steps": (2000,)},
    ]


@attach_sweep(_create_fish_sweep)
@Preset
def mixed_fish() -> ConfigDict:
    """A procedural version of the mixed-representation paper's fish: 30,000 frames, 600 units."""
    config = _create_scenes_config("fish")
    config.encoder.units = 600
    config.mixed.invariant_units = 100
    config.optimizer.learning_rate = 0.01
    return config


def _create_units_config(preset: Preset) -> ConfigDict:
    """Returns `preset` as a plain sparse autoencoder, which trains for all of `train.steps`."""
    config = preset.get_config()
    config.mixed.update(objective="paper", invariant_units=0, alpha=0.0)
    config.scenes.update(splits=("held_out",), label_every=(2,))
    config.train.update(patience=0, collapse_ratio=0.0)
    return config


def _create_units_sweep(unit_step: int, max_unit_count: int) -> list[Grid]:
    unit_counts = tuple(range(unit_step, max_unit_count + 1, unit_step))
    return [{"seed": _SEEDS, "encoder.units": unit_counts}]


@attach_sweep(lambda: _create_units_sweep(30, 240))
@Preset
def mixed_shapes_units() -> ConfigDict:
    """A sweep that selects the unit count for shapes, from 30 to 240."""
    return _create_units_config(mixed_shapes)


@attach_sweep(lambda: _create_units_sweep(100, 800))
@Preset
def mixed_coil20_units() -> ConfigDict:
    """A sweep that selects the unit count for the COIL-20 variant, from 100 to 800."""
    return _create_units_config(mixed_coil20)


@attach_sweep(lambda: _create_units_sweep(100, 1200))
@Preset
def mixed_fish_units() -> ConfigDict:
    """A sweep that selects the unit count for fish, from 100 to 1,200."""
    return _create_units_config(mixed_fish)
