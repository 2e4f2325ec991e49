"""Presets whose sweeps run the ablations in Tables 2 and 3 of the CEP paper."""

from typing import Any

from ml_collections import ConfigDict

from temporal_jax_configs.families.cep import cep, cep_small
from temporal_jax_configs.preset import Grid, Preset, attach_sweep

# The paper uses neither the instance loss nor in-batch negatives.
_PAPER_LOSSES = {"cep.instance_weight": 0.0}
# The paper's baseline, which scores 75.4, is the widest row of Table 2(f).
_BASELINE_OVERRIDES = {"cep.embedding_size": 4096}
# Tables 2(a) and 3 have a lower resolution than the others.
_LOSS_TABLE_OVERRIDES = {"clip.size": 128}


def _create_ablation_grids(
    config: ConfigDict,
    *,
    baseline_overrides: dict[str, Any],
    loss_overrides: dict[str, Any],
    temporal_overrides: dict[str, Any],
) -> list[Grid]:
    """Returns one single-point grid per row of Table 2, as overrides of `config`.

    Args:
        config: It has the embedding size of the first two rows of (f).
        baseline_overrides: Apply to (a) to (e).
        loss_overrides: Apply to (a).
        temporal_overrides: Select an encoder whose last feature map has two time steps, for (f).
    """
    paper_losses = _PAPER_LOSSES | loss_overrides
    bank_only = _PAPER_LOSSES | {"cep.batch_negatives": False}
    changes: list[dict[str, Any]] = [
        {},
        # (a) Losses. The cycle loss alone collapses; disable the check so that it is still scored.
        paper_losses | {"cep.prediction_weight": 0.0, "train.collapse_ratio": 0.0},
        paper_losses | {"cep.cycle_weight": 0.0, "cep.shared_predictor": True},
        paper_losses | {"cep.cycle_weight": 0.0},
        paper_losses,
        # (b) Optical flow obfuscation.
        {"cep.obfuscate": False},
        # (c) Memory bank.
        bank_only,
        bank_only | {"cep.bank": "static", "cep.proxy_momentum": 0.9},
        bank_only | {"cep.bank": "dynamic", "cep.proxy_momentum": 0.1},
        bank_only | {"cep.bank": "dynamic", "cep.proxy_momentum": 0.9},
        # (d) Normalization.
        {"encoder.norm": "bn"},
        # (e) Half the temporal receptive field.
        {"clip.fps": 2 * config.clip.fps},
    ]
    rows = [
        *(baseline_overrides | change for change in changes),
        # (f) Embedding.
        temporal_overrides | {"cep.preserve_time": True},
        temporal_overrides,
        temporal_overrides | {"cep.embedding_size": 2 * config.cep.embedding_size},
    ]
    return [{key: (value,) for key, value in row.items()} for row in rows]


def _create_full_sweep() -> list[Grid]:
    return _create_ablation_grids(
        cep_ablations.get_config(),
        baseline_overrides=_BASELINE_OVERRIDES,
        loss_overrides=_LOSS_TABLE_OVERRIDES,
        temporal_overrides={},
    )


@attach_sweep(_create_full_sweep)
@Preset
def cep_ablations() -> ConfigDict:
    """The CEP paper's Table 2 as a sweep, with SlowFast-R50, sized for accelerators.

    It has 14 distinct configs per seed, each with the training length of `cep`. The baseline
    row has 4,096 embedding units, and the rows of Table 2(a) have 128 pixels.
    """
    config = cep.get_config()
    config.encoder.name = "slowfast"
    config.cep.embedding_size = 2048
    return config


def _create_small_sweep() -> list[Grid]:
    slowfast = {"encoder.name": "slowfast", "encoder.width": 0.125, "clip.frames": 16}
    return _create_ablation_grids(
        cep_ablations_small.get_config(),
        baseline_overrides={},
        loss_overrides={},
        temporal_overrides=slowfast,
    )


@attach_sweep(_create_small_sweep)
@Preset
def cep_ablations_small() -> ConfigDict:
    """The CEP paper's Table 2 as a sweep, sized for two CPU cores.

    It has 15 configs per seed. The last feature map of `resnet_narrow` has one time step, so the
    three embedding ablations use a narrow SlowFast.
    """
    config = cep_small.get_config()
    config.train.update(steps=1000, validate_every=0)
    return config


def _create_cycle_grids(config: ConfigDict) -> list[Grid]:
    """Returns Table 3: without and with the cycle loss, for 1/3, 2/3 and all of `train.steps`."""
    step_counts = tuple(round(config.train.steps * thirds / 3) for thirds in (1, 2, 3))
    return [{"cep.cycle_weight": (0.0, config.cep.cycle_weight), "train.steps": step_counts}]


@attach_sweep(lambda: _create_cycle_grids(cep_cycle_ablation.get_config()))
@Preset
def cep_cycle_ablation() -> ConfigDict:
    """The CEP paper's Table 3 as a sweep, with SlowFast-R50, sized for accelerators.

    It trains the last row of Table 2(a) with and without the cycle loss, for three lengths.
    """
    config = cep_ablations.get_config()
    config.update_from_flattened_dict(_BASELINE_OVERRIDES | _LOSS_TABLE_OVERRIDES | _PAPER_LOSSES)
    return config


@attach_sweep(lambda: _create_cycle_grids(cep_cycle_ablation_small.get_config()))
@Preset
def cep_cycle_ablation_small() -> ConfigDict:
    """The CEP paper's Table 3 as a sweep, sized for two CPU cores."""
    config = cep_ablations_small.get_config()
    config.update_from_flattened_dict(_PAPER_LOSSES)
    return config
