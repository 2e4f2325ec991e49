"""The built-in presets, and the base config for user-defined methods."""

from temporal_jax_configs.base import apply_cpu_scale, create_base_config
from temporal_jax_configs.families.auto import auto, auto_dinov2, finetune_auto
from temporal_jax_configs.families.autoencoder import (
    mixed,
    mixed_coil20,
    mixed_coil20_units,
    mixed_fish,
    mixed_fish_units,
    mixed_shapes,
    mixed_shapes_units,
)
from temporal_jax_configs.families.byol import byol, byol_small
from temporal_jax_configs.families.cep import (
    cep,
    cep_demo,
    cep_paper,
    cep_r2plus1d,
    cep_r2plus1d_ucf101,
    cep_resnet34,
    cep_s3dg,
    cep_slowfast,
    cep_small,
    mixed_cep,
    mixed_cep_small,
)
from temporal_jax_configs.families.cep_ablations import (
    cep_ablations,
    cep_ablations_small,
    cep_cycle_ablation,
    cep_cycle_ablation_small,
)
from temporal_jax_configs.families.cep_authors import cep_authors, cep_authors_small
from temporal_jax_configs.families.cvrl import cvrl, cvrl_small
from temporal_jax_configs.families.dpc import dpc, dpc_cep, dpc_cep_small, dpc_small
from temporal_jax_configs.families.finetune import finetune_hmdb51, finetune_small, finetune_ucf101
from temporal_jax_configs.families.prp import prp, prp_cep, prp_cep_small, prp_small
from temporal_jax_configs.families.rspnet import rspnet, rspnet_cep, rspnet_cep_small, rspnet_small
from temporal_jax_configs.preset import Preset

__all__ = [
    "PRESETS",
    "Preset",
    "apply_cpu_scale",
    "auto",
    "auto_dinov2",
    "byol",
    "byol_small",
    "cep",
    "cep_ablations",
    "cep_ablations_small",
    "cep_authors",
    "cep_authors_small",
    "cep_cycle_ablation",
    "cep_cycle_ablation_small",
    "cep_demo",
    "cep_paper",
    "cep_r2plus1d",
    "cep_r2plus1d_ucf101",
    "cep_resnet34",
    "cep_s3dg",
    "cep_slowfast",
    "cep_small",
    "create_base_config",
    "cvrl",
    "cvrl_small",
    "dpc",
    "dpc_cep",
    "dpc_cep_small",
    "dpc_small",
    "finetune_auto",
    "finetune_hmdb51",
    "finetune_small",
    "finetune_ucf101",
    "mixed",
    "mixed_cep",
    "mixed_cep_small",
    "mixed_coil20",
    "mixed_coil20_units",
    "mixed_fish",
    "mixed_fish_units",
    "mixed_shapes",
    "mixed_shapes_units",
    "prp",
    "prp_cep",
    "prp_cep_small",
    "prp_small",
    "rspnet",
    "rspnet_cep",
    "rspnet_cep_small",
    "rspnet_small",
]

PRESETS: dict[str, Preset] = {
    name: value for name, value in sorted(globals().items()) if isinstance(value, Preset)
}
