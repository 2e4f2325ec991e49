"""Runs that start from a published model or from an earlier run."""

import json
import shutil

import jax
import numpy as np
import pytest

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config.presets import load_config
from temporal_jax_configs import PRESETS
from tests.helpers.pretrained import write_miniature_model
from tests.helpers.small_configs import assert_trees_equal, mark_slow_except
from tests.tasks.runs import BRIGHTNESS_CLASSES, finetune_encoder, pretrain_encoder

KEY = "encoder.initial_weights"
FAMILIES = ("dinov2", "vjepa2", "resnet")
SHORT_RUN = {
    "clip.frames": 2,
    "clip.size": 28,
    "cvrl.embedding_size": 8,
    "cvrl.hidden_size": 16,
    "train.batch_size": 8,
    "train.steps": 2,
    "train.validate_every": 0,
    "optimizer.warmup_steps": 0,
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directories = {family: tmp_path_factory.mktemp(family) for family in FAMILIES}
    for family, directory in directories.items():
        write_miniature_model(directory, family)
    return directories


def resolve_config(preset, source, **overrides):
    arguments = ConfigArguments(overrides={KEY: source, **overrides})
    return arguments.resolve_values(load_config(preset).values)


@pytest.mark.slow
def test_run_resumes_and_reopens_without_its_initial_model(models, videos, tmp_path):
    source, run = shutil.copytree(models["dinov2"], tmp_path / "model"), tmp_path / "run"
    published = temporal_jax.load(source)
    size = 2 * published.config.encoder.backbone_config.patch_size
    overrides = SHORT_RUN | {KEY: source, "encoder.frozen_parameters": "block0", "clip.size": size}
    temporal_jax.pretrain("cvrl_small", data=videos, workdir=run, overrides=overrides)
    shutil.rmtree(source)
    overrides["train.steps"] = 3
    model = temporal_jax.pretrain("cvrl_small", data=videos, workdir=run, overrides=overrides)

    assert (model.step, model.is_published, published.is_published) == (3, False, True)
    assert_trees_equal(model.load_initial_variables(), published.variables)
    trained, initial = model.variables["params"], published.variables["params"]
    assert_trees_equal(trained["block0"], initial["block0"])
    changes = jax.tree.map(lambda a, b: np.abs(a - b).max(), trained["block1"], initial["block1"])
    assert 0 < max(jax.tree.leaves(changes)) < 1e-3
    assert model.embed(videos / "test").shape == (6, published.embed(videos / "test").shape[1])
    with pytest.raises(UserError, match=r"another config: .*encoder"):
        other = overrides | {KEY: models["dinov2"]}
        temporal_jax.pretrain("cvrl_small", data=videos, workdir=run, overrides=other)


@pytest.mark.parametrize("family", FAMILIES)
def test_initial_model_supplies_the_preprocessing(models, family):
    config, model = resolve_config("cep_small", models[family])
    expected = temporal_jax.load(models[family]).config.encoder
    for key in ("name", "motion", "pixel_mean", "pixel_std", "pooling", "learning_rate_scale"):
        assert getattr(config.encoder, key) == getattr(expected, key)
    assert config.encoder.initial_weights == model.path == str(models[family])
    assert config.clip.size % getattr(config.encoder.backbone_config, "patch_size", 1) == 0


VIDEO_PRESETS = [n for n in PRESETS if n.endswith("_small") and n != "cep_ablations_small"]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("preset", VIDEO_PRESETS)
def test_every_method_accepts_a_published_model(models, preset, family):
    step = temporal_jax.create_train_step(preset, overrides={KEY: models[family]})
    state = jax.eval_shape(step.init_state, temporal_jax.load(models[family]).variables)
    updated, _ = jax.eval_shape(step.apply_update, state, step.get_batch_shapes(4))
    assert jax.tree.structure(updated) == jax.tree.structure(state)


def test_image_resnet_is_inflated_into_the_presets_backbone(models):
    config, model = resolve_config("cep", models["resnet"])
    assert config.encoder.name == "resnet18"
    assert model.variables["params"]["stem_conv"]["kernel"].shape[:3] == (7, 7, 7)


def test_backbone_that_cannot_take_the_weights_is_refused(models):
    with pytest.raises(UserError, match="pretrained model does not fit the config"):
        resolve_config("cep_small", models["dinov2"], **{"encoder.name": "one_layer"})


def test_run_from_an_earlier_run_inherits_its_weights_and_videos(
    pretrained_run, brightness_videos, tmp_path
):
    overrides = {"encoder__initial_weights": pretrained_run, "encoder__frozen_parameters": "*"}
    model = pretrain_encoder(brightness_videos, tmp_path / "run", **overrides)
    earlier = temporal_jax.load(pretrained_run)
    assert_trees_equal(model.variables, earlier.variables)
    assert len(model.history.pretraining) == len(earlier.history.pretraining) + 12
    export = temporal_jax.export(model, out=tmp_path / "model.safetensors")
    assert str(pretrained_run) not in (tmp_path / "model.json").read_text()
    assert_trees_equal(temporal_jax.load(export).variables, earlier.variables)


@pytest.mark.parametrize("family", mark_slow_except(FAMILIES, "dinov2"))
@pytest.mark.parametrize("frozen", mark_slow_except([False, True], True))
def test_published_model_is_fine_tuned(models, brightness_videos, tmp_path, family, frozen):
    published = temporal_jax.load(models[family])
    size = 2 * getattr(published.config.encoder.backbone_config, "patch_size", 16)
    overrides = {"clip__frames": 2, "clip__size": size, "finetune__frozen": frozen}
    model = finetune_encoder(models[family], brightness_videos, tmp_path, **overrides)
    assert model.classes == tuple(sorted(BRIGHTNESS_CLASSES))
    stored = json.loads((tmp_path / "run.json").read_text())["config"]
    assert stored["encoder"]["initial_weights"] == str(models[family])
    assert stored["clip"]["sampling"] == ("sparse" if frozen else "dense")
    np.testing.assert_allclose(model.predict(brightness_videos / "test").sum(1), 1, 1e-5)
    with pytest.raises(UserError, match="no classifier"):
        temporal_jax.load(model, {"encoder.pooling": "mean"}).predict(brightness_videos / "test")


def test_finetune_refuses_two_initial_models(models, pretrained_run, videos, tmp_path):
    with pytest.raises(UserError, match="Both run and encoder"):
        finetune_encoder(
            pretrained_run, videos, tmp_path, encoder__initial_weights=models["resnet"]
        )


@pytest.mark.slow
def test_sweep_trials_start_from_the_initial_model(pretrained_run, videos, tmp_path):
    overrides = SHORT_RUN | {KEY: pretrained_run, "encoder.frozen_parameters": "*"}
    options = {"data": videos, "workdir": tmp_path, "overrides": overrides}
    rows = temporal_jax.sweep("cvrl_small", **options, grid={"seed": [1]})
    trial = temporal_jax.load(tmp_path / "runs" / rows[0]["run"])
    assert_trees_equal(trial.variables, temporal_jax.load(pretrained_run).variables)


def test_sweep_over_initial_models_is_refused(videos, tmp_path):
    with pytest.raises(UserError, match="cannot vary"):
        temporal_jax.sweep("cvrl_small", data=videos, workdir=tmp_path, grid={KEY: ["", "run"]})
