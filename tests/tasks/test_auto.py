"""The `auto` presets, from videos to embeddings, classifiers and exports."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest

import temporal_jax
from data_pipelines import synthetic
from tests.helpers.pretrained import HIDDEN_SIZE, write_miniature_model
from tests.helpers.small_configs import assert_trees_equal

pytestmark = pytest.mark.slow
SHORT_RUN = {"train.steps": 4, "train.batch_size": 8, "encoder.width": 0.125, "clip.size": 32}
SHORT_RUN |= {"encoder.flow_size": 16, "train.validate_every": 0}


@pytest.fixture(scope="module")
def joined(videos, tmp_path_factory):
    directory = tmp_path_factory.mktemp("joined")
    source = write_miniature_model(directory / "dinov2", "dinov2")
    published = temporal_jax.load(source, {"clip.frames": 1, "encoder.pooling": "mean"})
    arguments = {"data": videos, "workdir": directory / "run"}
    overrides = SHORT_RUN | {"encoder.initial_weights": source}
    temporal_jax.pretrain("auto_dinov2", **arguments, overrides=overrides | {"train.steps": 2})
    shutil.rmtree(source)  # Resuming and loading do not need it.
    return temporal_jax.pretrain("auto_dinov2", **arguments, overrides=overrides), published


def test_joined_features_include_the_frozen_class_token(joined):
    model, published = joined
    assert_trees_equal(model.variables["params"]["image_model"], published.variables["params"])
    assert model.variables["params"]["projection"].any()
    clips = np.random.default_rng(0).integers(0, 256, (2, *model.config.clip.shape), np.uint8)
    middle = clips[:, [clips.shape[1] // 2]]
    expected = published.config.encoder.apply(published.variables, middle).pooled
    features = model.config.encoder.apply(model.variables, clips).pooled
    np.testing.assert_allclose(features[:, 160 : 160 + HIDDEN_SIZE], 0.4 * expected, atol=1e-5)


def test_exports_give_the_same_features(joined, videos, tmp_path):
    model, _ = joined
    for name in ("model.safetensors", "model.onnx"):
        temporal_jax.export(model, out=tmp_path / name)
    exported = temporal_jax.load(tmp_path / "model.safetensors")
    np.testing.assert_allclose(exported.embed(videos / "test"), model.embed(videos / "test"))
    clips = np.random.default_rng(0).integers(0, 256, (3, *model.config.clip.shape), np.uint8)
    (actual,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"clips": clips})
    expected = model.config.encoder.apply(model.variables, clips).pooled
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_finetuning_starts_from_the_probe_and_keeps_dinov2(joined, videos, tmp_path):
    model, published = joined
    overrides = {"train.steps": 1, "train.batch_size": 8, "optimizer.learning_rate": 1e-9}
    tuned = temporal_jax.finetune(model, data=videos, workdir=tmp_path / "a", overrides=overrides)
    probe = temporal_jax.finetune(model, data=videos, workdir=tmp_path / "b", frozen=True)
    np.testing.assert_allclose(tuned.classifier["kernel"], probe.classifier["kernel"], atol=1e-6)
    assert tuned.config.augment.flip == 0
    assert_trees_equal(tuned.variables["params"]["image_model"], published.variables["params"])


def test_store_gives_a_clip_that_it_can_serve(videos, tmp_path):
    temporal_jax.prepare(videos, out=tmp_path / "store", config="auto")
    overrides = {"train.steps": 1, "train.batch_size": 8, "encoder.width": 0.125}
    from_files, from_store = (
        temporal_jax.pretrain("auto", data=data, workdir=tmp_path / name, overrides=overrides)
        for name, data in (("a", videos), ("b", tmp_path / "store"))
    )
    assert from_store.config.clip == from_files.config.clip
    stored = json.loads((tmp_path / "a" / "run.json").read_text())["config"]
    assert stored["clip"]["fps"] == 12


def test_mirrored_and_reversed_motions_stay_distinct(tmp_path):
    """The four classes have the same frames, up to their order and a reflection."""

    def create_examples(count, rng):
        videos = [synthetic.render_motion("fall", rng).swapaxes(1, 2) for _ in range(count)]
        orbits = [synthetic.render_motion("orbit", rng) for _ in range(count)]
        half = count // 2
        return [
            *((video, "right") for video in videos[:half]),
            *((video[:, :, ::-1], "left") for video in videos[half:]),
            *((video, "forward") for video in orbits[:half]),
            *((video[::-1], "backward") for video in orbits[half:]),
        ]

    rng = np.random.default_rng(0)
    data = {"train": create_examples(24, rng), "test": create_examples(16, rng)}
    overrides = {"train.steps": 60, "encoder.width": 0.25, "train.validate_every": 0}
    overrides |= {"train.batch_size": 8, "clip.size": 32, "encoder.flow_size": 32}
    model = temporal_jax.pretrain("auto", data=data, workdir=tmp_path, overrides=overrides)
    assert model.evaluate(data)["linear_top1"] > 90
