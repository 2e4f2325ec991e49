"""The key names of a run. Renaming one makes stored runs unreadable."""

import json

import jax
import pytest
import safetensors.numpy
from flax import traverse_util

import temporal_jax
from temporal_jax.training.state import serialize_state
from tests.formats.samples import DIRECTORY
from tests.helpers import small_configs
from tests.training.runs import train_run

BANK_KEYS = ("cursor", "entries", "video")
ADAM_KEYS = {"optimizer/0/count", "optimizer/0/mu", "optimizer/0/nu"}
CEP_NETWORKS = {"encoder", "head", "forward", "backward"}
ADDED_CEP_NETWORKS = {"cep_head", "cep_forward", "cep_backward"}


def list_keys(tree):
    return set(traverse_util.flatten_dict(tree, sep="/"))


def get_prefixes(keys, root, depth):
    return {"/".join(key.split("/")[:depth]) for key in keys if key.startswith(f"{root}/")}


def get_bank_keys(prefix):
    return {f"{prefix}/{key}" for key in BANK_KEYS}


@pytest.fixture(scope="module")
def run(tmp_path_factory, videos):
    train_run(directory := tmp_path_factory.mktemp("run"), videos, train__steps=2)
    return directory


@pytest.fixture(scope="module")
def metadata(run):
    return json.loads((run / "checkpoints/2/record/metadata").read_text())


def test_run_files(run):
    expected = {"run.json", "metrics.jsonl", "training_videos.safetensors"}
    assert {path.name for path in run.iterdir()} == expected | {"checkpoints", "tensorboard"}


def test_run_has_format_5(run, metadata):
    expected = {"format_version": 5, "config": metadata["config"]}
    assert json.loads((run / "run.json").read_text()) == expected


def test_checkpoint_metadata_keys(metadata):
    assert list_keys(metadata | dict.fromkeys(["config", "checksums", "user_code"])) == {
        *("config", "checksums", "user_code", "data/videos", "data/fingerprint", "data/position"),
        *("health/first_spread", "health/suspect_since", "stopping/stale"),
    }
    assert metadata["stopping"]["best"] == {}


def test_config_keys_equal_format_3(metadata):
    stored = json.loads((DIRECTORY / "3/run/run.json").read_text())
    assert list_keys(metadata["config"]) >= list_keys(stored["config"])


def test_checkpoint_array_keys(metadata):
    keys = metadata["checksums"].keys()
    assert {key.partition("/")[0] for key in keys} == {
        *("step", "weights", "optimizer", "teachers", "memory")
    }
    assert get_prefixes(keys, "weights", 2) == {"weights/params", "weights/batch_stats"}
    assert get_prefixes(keys, "optimizer", 3) == ADAM_KEYS
    assert get_prefixes(keys, "memory", 2) == get_bank_keys("memory")
    assert "teachers/proxy/params/encoder/unit/conv/kernel" in keys


def test_training_videos_keys(run):
    assert safetensors.numpy.load_file(run / "training_videos.safetensors").keys() == {
        f"{group}/{name}"
        for group in ("pretraining", "fine_tuning", "leaked")
        for name in ("digests", "fingerprints", "lengths")
    } | {"digests", "incomplete"}


@pytest.mark.parametrize(
    ("preset", "overrides", "networks", "teachers", "memory"),
    [
        ("cep_small", {}, CEP_NETWORKS, set(), set()),
        ("cep_paper", {}, CEP_NETWORKS, {"proxy", "lagged"}, get_bank_keys("memory")),
        (
            "rspnet_small",
            {},
            {"encoder", "appearance", "motion"},
            {"keys"},
            get_bank_keys("memory"),
        ),
        (
            "cep_authors_small",
            {},
            {"encoder", "instance_head", "cycle_head", "forward", "backward"},
            {"target"},
            get_bank_keys("memory"),
        ),
        ("dpc_cep_small", {}, {"encoder", "forecaster"} | ADDED_CEP_NETWORKS, set(), set()),
        (
            "rspnet_cep",
            {"cep.bank": "static"},
            {"encoder", "appearance", "motion"} | ADDED_CEP_NETWORKS,
            {"keys", "cep_proxy"},
            get_bank_keys("memory/host") | get_bank_keys("memory/guest"),
        ),
    ],
)
def test_method_state_keys(preset, overrides, networks, teachers, memory):
    overrides = small_configs.get_size_overrides(preset) | {"encoder.name": "one_layer"} | overrides
    step = temporal_jax.create_train_step(preset, overrides=overrides)
    stored = serialize_state(jax.eval_shape(step.init_state))
    assert stored["weights"]["params"].keys() == networks
    assert stored["teachers"].keys() == teachers
    flat = traverse_util.flatten_dict({"memory": stored["memory"]}, sep="/")
    assert {key for key, leaf in flat.items() if leaf is not None} == memory
