"""Snapshot and interface tests of the built-in presets."""

import hashlib
import json

import pytest

import temporal_jax_configs
from temporal_jax.encoders import create_encoder
from temporal_jax_configs import PRESETS, apply_cpu_scale, cep_small, create_base_config

LATER_ENCODER_KEYS = (
    *("pooling", "pixel_mean", "pixel_std"),
    *("initial_weights", "frozen_parameters", "learning_rate_scale"),
)
LATER_CEP_KEYS = ("cycle_reference", "lag_reference_steps", "noise_reference_size")
# Stored runs and sweeps resume only with an equal config. Update a digest only if the preset
# is meant to change.
CONFIG_DIGESTS = {
    "auto": "2a7588eb18d9",
    "auto_dinov2": "c0974f93133e",
    "byol": "23a1475a0d3a",
    "byol_small": "d188b20a2187",
    "cep": "93dc4166349f",
    "cep_ablations": "c56695b38fcc",
    "cep_ablations_small": "44ba0dd2d1e4",
    "cep_authors": "64944d60f631",
    "cep_authors_small": "67262a542b45",
    "cep_cycle_ablation": "a0b0ece74672",
    "cep_cycle_ablation_small": "27e2c82477f8",
    "cep_demo": "636cac2bbdc3",
    "cep_paper": "e28ab28bf245",
    "cep_r2plus1d": "42e2d9b270d0",
    "cep_r2plus1d_ucf101": "cf5e22af77c8",
    "cep_resnet34": "3d92648076d2",
    "cep_s3dg": "2259a0808a3d",
    "cep_slowfast": "37713cef149c",
    "cep_small": "e5b81773939d",
    "cvrl": "1b22bdd010a1",
    "cvrl_small": "24d5d361ae4c",
    "dpc": "a3c1406bc1eb",
    "dpc_cep": "8e3032823cf8",
    "dpc_cep_small": "7d5aa4f493dd",
    "dpc_small": "41691ab663a6",
    "finetune_auto": "a37404b9becf",
    "finetune_hmdb51": "e069593005d3",
    "finetune_small": "5357657e6307",
    "finetune_ucf101": "44d1f0825693",
    "mixed": "c9eab50d0ccc",
    "mixed_cep": "315b1cae26fb",
    "mixed_cep_small": "e9c0cf4a62d6",
    "mixed_coil20": "e3503b308c9c",
    "mixed_coil20_units": "bf218d7f92a5",
    "mixed_fish": "ac3534481c68",
    "mixed_fish_units": "80761a54e2a6",
    "mixed_shapes": "5be3e80f50b1",
    "mixed_shapes_units": "bc23f9acc26d",
    "prp": "58c386a044e0",
    "prp_cep": "7ea7043fd5c3",
    "prp_cep_small": "1bb1262c24ca",
    "prp_small": "4beb00260db2",
    "rspnet": "2ca1771e2964",
    "rspnet_cep": "f67543958845",
    "rspnet_cep_small": "4864b03b4ddd",
    "rspnet_small": "7f01025dc849",
}
SWEEP_DIGESTS = {
    "cep_ablations": "6cedd7144fcf",
    "cep_ablations_small": "0d310fab5233",
    "cep_cycle_ablation": "171f488ff65f",
    "cep_cycle_ablation_small": "b2269ebc9fe9",
    "mixed_coil20": "f6565f9582fa",
    "mixed_coil20_units": "b4104f08c066",
    "mixed_fish": "3759beb9e6dd",
    "mixed_fish_units": "05becf57be73",
    "mixed_shapes": "4bdf043566e9",
    "mixed_shapes_units": "7b840f2772f2",
}


def compute_digest(value, *, sort_keys):
    """Hashes the JSON form of `value`, which distinguishes 1 from 1.0 and from True."""
    return hashlib.sha256(json.dumps(value, sort_keys=sort_keys).encode()).hexdigest()[:12]


def test_configs_match_snapshot():
    configs = {name: preset.get_config().to_dict() for name, preset in PRESETS.items()}
    # The snapshot predates these keys. Their defaults change nothing, or stored runs keep theirs.
    assert {config["data"].pop("sampling") for config in configs.values()} == {"auto"}
    assert {config["clip"].pop("region") for config in configs.values()} == {(0, 0, 1, 1)}
    assert {config["optimizer"].pop("max_gradient_norm") for config in configs.values()} == {0}
    assert {config["clip"].pop("sampling") for config in configs.values()} == {"dense"}
    cep_values = {
        name: tuple(config["cep"].pop(key) for key in LATER_CEP_KEYS)
        for name, config in configs.items()
        if "cep" in config
    }
    assert cep_values == dict.fromkeys(cep_values, ("target", 537_000, 128)) | {
        "cep_paper": ("target", 537_000, 0),
        "mixed_cep": ("target", 537_000, 64),
        "mixed_cep_small": ("target", 537_000, 64),
    }
    defaults = vars(create_encoder("resnet18"))
    for name, config in configs.items():
        if "mixed" not in config and name != "cep_authors" and "auto" not in name:
            later_values = {key: config["encoder"].pop(key) for key in LATER_ENCODER_KEYS}
            assert later_values.items() <= defaults.items()
    digests = {name: compute_digest(config, sort_keys=True) for name, config in configs.items()}
    assert digests == CONFIG_DIGESTS


def test_sweeps_match_snapshot():
    # Key order determines the order of trials and of result columns.
    sweeps = {name: sweep for name, preset in PRESETS.items() if (sweep := preset.get_sweep())}
    digests = {name: compute_digest(sweep, sort_keys=False) for name, sweep in sweeps.items()}
    assert digests == SWEEP_DIGESTS


def test_presets_are_exported():
    assert set(PRESETS) <= set(temporal_jax_configs.__all__)


def test_configs_are_locked():
    for name, preset in PRESETS.items():
        config = preset.get_config()
        sections = [value for key, value in config.items() if key != "seed"]
        assert all(section.is_locked for section in [config, *sections]), name


def test_configs_share_no_state():
    for preset in PRESETS.values():
        expected = preset.get_config().to_dict()
        preset.get_config().train.steps += 1
        assert preset.get_config().to_dict() == expected


def test_descriptions_start_with_summary():
    for name, preset in PRESETS.items():
        assert preset.description.partition("\n")[0].endswith("."), name


def test_base_config_accepts_method_section():
    config = create_base_config()
    config.arrow = {"weight": 1.0}
    assert config.arrow.weight == 1.0


def test_base_config_rejects_misspelled_key():
    with pytest.raises(AttributeError, match="stepz"):
        create_base_config().train.stepz = 1


def test_cpu_scale_matches_small_presets():
    expected = cep_small.get_config().to_dict()
    del expected["cep"]
    assert apply_cpu_scale(create_base_config(pooling="mean")).to_dict() == expected
