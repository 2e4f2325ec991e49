"""Configs from presets, files and Python objects, and their validation."""

import importlib.metadata

import pytest

from data_pipelines.errors import UserError
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config import migration, plugins
from temporal_jax.config.parsing import override_config
from temporal_jax.config.presets import load_config
from temporal_jax.config.serialization import to_canonical_json
from temporal_jax_configs import PRESETS, cep_small
from tests.helpers.user_code import SOURCE, unregister_user_code, write_config_file


def parse_source(source, **overrides):
    dotted = {key.replace("__", "."): value for key, value in overrides.items()}
    return ConfigArguments(overrides=dotted).load_config(source)


def test_config_sources_are_equivalent(tmp_path):
    file = tmp_path / "config.py"
    file.write_text("from temporal_jax_configs import cep_small\nget_config = cep_small.get_config")
    config = cep_small.get_config()
    sources = file, str(file), config, config.to_dict(), dict(config), cep_small
    assert all(parse_source(source) == parse_source("cep_small") for source in sources)


def test_stored_configs_round_trip():
    for name in PRESETS:
        config = ConfigArguments().parse_values(PRESETS[name].get_config().to_dict())
        assert migration.read_stored_config(migration.write_stored_config(config)) == config


def test_overrides_accept_text():
    config = parse_source("mixed", scenes__label_every="(2, 5)", mixed__alpha="1e-2", seed="3")
    assert (config.scenes.label_every, config.methods["mixed"].alpha, config.seed) == (
        (2, 5),
        0.01,
        3,
    )


def test_override_sets_key_that_config_omits():
    values = cep_small.get_config().to_dict()
    del values["optimizer"]["max_gradient_norm"]
    assert parse_source(values, optimizer__max_gradient_norm=2).optimizer.max_gradient_norm == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train__stpes": 1}, "Unknown config key 'train.stpes'. Did you mean 'train.steps'"),
        ({"steps": 1}, "Unknown config key 'steps'. Did you mean 'train.steps'"),
        ({"train": 1}, "Unknown config key 'train'"),
        ({"train__steps__x": 1}, "Unknown config key 'train.steps.x'"),
        ({"dpc__dropout": 0.1}, "Unknown config key 'dpc.dropout'"),
        ({"encoder__factory": 1}, "Unknown config key 'encoder.factory'"),
        ({"train__steps": 0}, "train.steps=0: Input should be greater than or equal to 1"),
        ({"encoder__width": "nan"}, "encoder.width='nan'"),
        ({"seed": -1}, "seed=-1"),
        ({"encoder__name": "vit"}, "Unknown encoder.name 'vit'"),
        ({"cep__batch_negatives": False}, "cep.batch_negatives=False and cep.bank='none'"),
    ],
)
def test_invalid_override_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        parse_source("cep_small", **overrides)


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda values: values.pop("cep"), "no method section"),
        (lambda values: values.pop("augment"), "lacks the section 'augment'"),
        (lambda values: values["train"].pop("steps"), "train.steps: Field required"),
        (lambda values: values["clip"].update(sise=3), "'clip.sise'. Did you mean 'clip.size'"),
        (lambda values: values.update(clip=3), "clip=3"),
        (lambda values: values.update(mixed={}), "need different encoders"),
    ],
)
def test_invalid_structure_is_named(modify, message):
    modify(values := cep_small.get_config().to_dict())
    with pytest.raises(UserError, match=message):
        parse_source(values)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\nimport absent_module", r"line 2, raised ModuleNotFoundError: .*absent_module"),
        ("def get_config():\n\n    return 1 / 0", "line 3, raised ZeroDivisionError"),
        ("def get_config(:", r"SyntaxError: .*line 1"),
        ("x = 1", r"must define get_config\(\)"),
        ("def get_config():\n    pass", "returned NoneType"),
        ("get_config = dict\nget_sweep = dict", "must return a list of dicts"),
    ],
)
def test_config_file_error_is_located(tmp_path, source, message):
    (tmp_path / "config.py").write_text(source)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "config.py")


def test_config_file_imports_sibling_module(tmp_path):
    (tmp_path / "sibling_values.py").write_text("SEED = 7")
    source = "import sibling_values\nget_config = lambda: {'seed': sibling_values.SEED}"
    (tmp_path / "config.py").write_text(source)
    assert load_config(tmp_path / "config.py").values == {"seed": 7}


def test_backbone_fields_are_encoder_keys(tmp_path):
    with write_config_file(tmp_path / "config.py") as file:
        config = parse_source(file, encoder__features="12", encoder__pool="2,8")
        backbone = config.encoder.backbone_config
        assert (backbone.features, backbone.pool) == (12, (2, 8))
        assert to_canonical_json(override_config(config, {})) == to_canonical_json(config)
        with pytest.raises(UserError, match=r"encoder\.mode='c'"):
            parse_source(file, encoder__mode="c")
        with pytest.raises(UserError, match=r"Unknown config key 'encoder\.width'"):
            parse_source(file, encoder__width=0.5)


def test_installed_plugin_registers_backbone(tmp_path, monkeypatch):
    (tmp_path / "mixer_plugin.py").write_text(SOURCE)
    (metadata := tmp_path / "mixer_plugin-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mixer-plugin\nVersion: 1.0")
    (metadata / "entry_points.txt").write_text("[temporal_jax.plugins]\nmixer = mixer_plugin")
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.metadata.version("mixer-plugin") == "1.0"
    plugins.load_installed_plugins.cache_clear()
    try:
        assert (
            parse_source("cep_small", encoder__name="mixer").encoder.backbone_config.features == 8
        )
    finally:
        unregister_user_code()
