"""A user's method and backbone, trained on arrays through the Python interface."""

import json
import subprocess
import sys

import grain
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import temporal_jax
from data_pipelines import synthetic
from data_pipelines.errors import UserError
from temporal_jax.config.presets import load_config
from tests.helpers import user_code

CLIPS = np.random.default_rng(0).integers(0, 256, (3, 2, 16, 16, 3), np.uint8)
FINETUNING = {"train.steps": 2, "train.batch_size": 4, "train.validate_every": 0}


def create_labeled_videos(seed, count_per_class):
    rng = np.random.default_rng(seed)
    motions = list(synthetic.MOTIONS)[:2] * count_per_class
    return [(synthetic.render_motion(motion, rng), motion) for motion in motions]


@pytest.fixture(scope="module")
def data():
    return {"train": create_labeled_videos(0, 3), "test": create_labeled_videos(1, 1)}


@pytest.fixture(scope="module")
def config_file(tmp_path_factory):
    with user_code.write_config_file(tmp_path_factory.mktemp("code") / "arrow.py") as file:
        yield file


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@pytest.fixture(scope="module")
def model(config_file, data, workdir):
    return temporal_jax.pretrain(config_file, data=data, workdir=workdir)


def test_vector_metrics_are_logged_by_element(model, workdir):
    rows = list(map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines()))
    assert [row["context_step"] for row in rows] == [0, 1]
    means = [(row["by_direction/0"] + row["by_direction/1"]) / 2 for row in rows]
    assert means == pytest.approx([row["loss"] for row in rows])


def test_model_evaluates_on_its_arrays(model):
    result = model.evaluate()
    assert (result["train_videos"], result["test_videos"]) == (6, 2)
    assert result["untrained"].keys() >= {"linear_top1", "knn_top1"}


def test_reopened_run_asks_for_its_arrays(model, workdir):
    with pytest.raises(UserError, match="Python objects"):
        temporal_jax.load(workdir).evaluate()


def test_grain_source_resumes_run_on_same_arrays(model, config_file, data, workdir):
    sources = {split: grain.MapDataset.source(items) for split, items in data.items()}
    assert temporal_jax.pretrain(config_file, data=sources, workdir=workdir).step == 2


def test_other_arrays_do_not_resume(model, config_file, workdir):
    with pytest.raises(UserError, match=r"data\.path"):
        temporal_jax.pretrain(config_file, data=create_labeled_videos(2, 3), workdir=workdir)


def test_changed_code_does_not_resume(model, config_file, data, workdir, tmp_path):
    (changed := tmp_path / "changed.py").write_text(user_code.SOURCE.replace("gelu", "relu"))
    try:
        with pytest.raises(UserError, match=r"other code in '.*changed\.py'"):
            temporal_jax.pretrain(changed, data=data, workdir=workdir)
        overrides = {"train.allow_code_change": True}
        assert temporal_jax.pretrain(changed, data=data, workdir=workdir, overrides=overrides).step
    finally:
        load_config(config_file)


def test_missing_backbone_is_named(model, config_file, workdir):
    user_code.unregister_user_code()
    try:
        with pytest.raises(UserError, match=r"Unknown encoder\.name 'mixer'"):
            temporal_jax.load(workdir)
    finally:
        load_config(config_file)


def test_model_exports_to_both_formats(model, tmp_path):
    expected = model.encode(CLIPS)
    reopened = temporal_jax.load(temporal_jax.export(model, out=tmp_path))
    np.testing.assert_array_equal(reopened.encode(CLIPS), expected)
    session = onnxruntime.InferenceSession(temporal_jax.export(model, out=tmp_path / "m.onnx"))
    np.testing.assert_allclose(session.run(None, {"clips": CLIPS})[0], expected, atol=1e-4)


@pytest.mark.slow
def test_model_finetunes_on_arrays(model, data, tmp_path):
    overrides = FINETUNING | {"finetune.encoder_rate": 0}
    tuned = temporal_jax.finetune(model, data=data, workdir=tmp_path, overrides=overrides)
    np.testing.assert_array_equal(tuned.encode(CLIPS), model.encode(CLIPS))
    assert tuned.predict([video for video, _ in data["test"]]).shape == (2, 2)
    with pytest.raises(UserError, match="fine-tuned on 2 of the videos"):
        tuned.test({"train": data["test"], "test": data["train"][:2]})


def test_loss_runs_under_jit(config_file):
    step = temporal_jax.create_train_step(config_file)
    state = jax.jit(step.init_state)()
    state.weights.params["head"] = jax.tree.map(jnp.zeros_like, state.weights.params["head"])
    outcome = jax.jit(step.compute_loss)(state, step.create_random_batch(4))
    assert outcome.loss == pytest.approx(np.log(2))


@pytest.mark.slow
def test_opening_export_imports_no_training_code(model, config_file, tmp_path):
    script = (
        "import sys, temporal_jax; from temporal_jax.config import plugins;"
        " plugins.execute_file(sys.argv[1], 'plugin'); temporal_jax.load(sys.argv[2]);"
        " print(*[name for name in sys.modules if name.startswith('temporal_jax.')])"
    )
    arguments = [
        sys.executable,
        "-c",
        script,
        config_file,
        temporal_jax.export(model, out=tmp_path),
    ]
    modules = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
    assert "temporal_jax.model" in modules
    assert not [name for name in modules if name.startswith("temporal_jax.training")]
