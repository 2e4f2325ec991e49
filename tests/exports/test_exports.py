import dataclasses
import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.config.migration import TaskMetadata
from temporal_jax.config.parsing import UnknownBackboneError
from temporal_jax.config.serialization import list_differences
from temporal_jax.exports import writer
from temporal_jax.layers.convolution.conv import native_conv3d
from temporal_jax.model import Model
from temporal_jax.storage.model_state import get_network_shapes
from tests.encoders import backbones
from tests.helpers import pretrained, small_configs

BACKBONES = ["resnet18", "resnet34", "resnet50", "r2plus1d", "s3dg", "slowfast"]


def create_random_model(preset="finetune_small", **overrides):
    config = small_configs.create_config(preset, data__path="/home/someone/private", **overrides)
    classes = ("a, b", "=c", "d") if "finetune" in config.methods else ()
    networks = small_configs.create_random_arrays(get_network_shapes(config, len(classes)))
    classifier = networks["classifier"]["params"] if classes else {}
    return Model(config, 7, networks["encoder"], classifier, TaskMetadata(classes))


def write_export(model, path, overwrite=False):
    writer.write_export_file(model, file := writer.resolve_export_file(path, None), overwrite)
    return str(file)


def convolve_natively(x, kernel, plan):
    return native_conv3d(x, kernel, [axis.stride for axis in plan.axes])


def assert_onnx_equals_jax(model, directory, monkeypatch, tolerance=1e-5):
    # XLA's own convolution compiles much faster. tests/layers checks that the two are equal.
    monkeypatch.setattr("temporal_jax.layers.convolution.cpu.convolve", convolve_natively)
    file = write_export(model, directory / "model.onnx")
    onnx.checker.check_model(file, full_check=True)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    clips = np.random.default_rng(0).integers(0, 256, (3, *model.config.clip.shape), np.uint8)
    expected = np.array(model.encode(clips))
    assert np.ptp(expected, axis=0).max() > 0
    for batch_size in (1, 3):
        (features,) = session.run(["features"], {"clips": clips[:batch_size]})
        np.testing.assert_allclose(features, expected[:batch_size], rtol=1e-4, atol=tolerance)
    return session, clips, expected


@pytest.mark.parametrize("name", small_configs.mark_slow_except(BACKBONES, "resnet18"))
def test_onnx_equals_jax_for_each_backbone(name, tmp_path, monkeypatch):
    model = create_random_model("cep_small", encoder__name=name, clip__frames=9, clip__size=36)
    assert_onnx_equals_jax(model, tmp_path, monkeypatch)


@pytest.mark.parametrize("family", pretrained.FAMILIES)
def test_onnx_equals_jax_for_published_models(family, tmp_path, monkeypatch):
    directory = pretrained.write_miniature_model(tmp_path / "published", family)
    model = temporal_jax.load(directory, {"clip.frames": 3, "clip.size": 24})
    assert_onnx_equals_jax(model, tmp_path, monkeypatch)


@pytest.mark.parametrize("family", pretrained.FAMILIES)
def test_export_of_a_published_model_opens_without_it(family, tmp_path):
    model = temporal_jax.load(pretrained.write_miniature_model(tmp_path / "published", family))
    file = write_export(model, tmp_path / "export")
    shutil.rmtree(tmp_path / "published")
    opened = temporal_jax.load(file)
    small_configs.assert_trees_equal(opened.variables, model.variables)
    assert opened.config.clip == model.config.clip
    assert dataclasses.replace(opened.config.encoder, initial_weights="") == dataclasses.replace(
        model.config.encoder, initial_weights=""
    )


@pytest.mark.slow
def test_onnx_equals_jax_for_chunked_attention(tmp_path, monkeypatch):
    directory = pretrained.write_miniature_model(tmp_path / "published", "vjepa2")
    model = temporal_jax.load(directory, {"clip.frames": 18, "clip.size": 64})
    assert_onnx_equals_jax(model, tmp_path, monkeypatch)


def test_onnx_rejects_a_model_above_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 1000)
    with pytest.raises(UserError, match="exceed the format's limit"):
        write_export(create_random_model("mixed"), tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["dense", "conv"])
def test_onnx_equals_jax_for_frame_encoders(name, tmp_path, monkeypatch):
    assert_onnx_equals_jax(create_random_model("mixed", encoder__name=name), tmp_path, monkeypatch)


def test_onnx_has_logits(tmp_path, monkeypatch):
    model = create_random_model(encoder__name="one_layer")
    session, clips, features = assert_onnx_equals_jax(model, tmp_path, monkeypatch)
    logits = features @ model.classifier["kernel"] + model.classifier["bias"]
    np.testing.assert_allclose(session.run(["logits"], {"clips": clips})[0], logits, atol=1e-4)


def test_onnx_metadata_has_classes(tmp_path):
    file = write_export(create_random_model(encoder__name="one_layer"), tmp_path / "model.onnx")
    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["description"])["classes"] == ["a, b", "=c", "d"]


def test_load_rejects_onnx(tmp_path):
    write_export(create_random_model("mixed"), tmp_path / "model.onnx")
    with pytest.raises(UserError, match="for ONNX runtimes"):
        temporal_jax.load(tmp_path / "model.onnx")


@pytest.mark.parametrize(("preset", "out"), [("finetune_small", "a/b.safetensors"), ("mixed", "c")])
def test_safetensors_round_trip(preset, out, tmp_path):
    model = create_random_model(preset)
    write_export(model, tmp_path / out)
    opened = temporal_jax.load(tmp_path / out)
    small_configs.assert_trees_equal(*((m.variables, m.classifier) for m in (opened, model)))
    assert (opened.step, opened.classes) == (7, model.classes)
    assert list_differences(opened.config, model.config, ["data.path"]) == []


def test_metadata_omits_data_path(tmp_path):
    write_export(create_random_model("mixed"), tmp_path)
    assert "private" not in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize("name", small_configs.mark_slow_except(backbones.FACTORIES, "attention"))
def test_onnx_equals_jax_for_custom_backbones(name, tmp_path, monkeypatch):
    with backbones.register_temporarily(backbones.FACTORIES[name]):
        model = create_random_model(**backbones.get_backbone_overrides(name))
    assert_onnx_equals_jax(model, tmp_path, monkeypatch, 0.03 if name == "bfloat16" else 1e-5)


@pytest.mark.parametrize(
    "name", small_configs.mark_slow_except(backbones.FACTORIES, "layer_norm", "batch_norm")
)
def test_custom_backbone_round_trip(name, tmp_path):
    with backbones.register_temporarily(backbones.FACTORIES[name]):
        model = create_random_model(encoder__features=4, **backbones.get_backbone_overrides(name))
        opened = temporal_jax.load(write_export(model, tmp_path))
    assert opened.config.encoder == model.config.encoder
    clips = np.random.default_rng(0).integers(0, 256, (2, *model.config.clip.shape), np.uint8)
    np.testing.assert_array_equal(opened.encode(clips), model.encode(clips))


def test_load_names_unregistered_backbone(tmp_path):
    with backbones.register_temporarily(backbones.LayerNormBackbone):
        model = create_random_model(**backbones.get_backbone_overrides("layer_norm"))
        file = write_export(model, tmp_path)
    with pytest.raises(UnknownBackboneError, match="'custom'"):
        temporal_jax.load(file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a.pop("batch_stats/stem_norm/var"), "has no batch_stats/stem_norm/var"),
        (lambda a: a.pop("classifier/bias"), "has no classifier/bias"),
        (lambda a: a.update({"params/extra": np.zeros(1)}), "unexpected params/extra"),
        (lambda a: a.update({"classifier/bias": np.zeros(4, "f")}), r"of shape \(4,\), not \(3,\)"),
        (lambda a: a.update({"classifier/bias": np.zeros(3, "i")}), "as int32, not float32"),
    ],
)
def test_mismatched_arrays_are_named(change, message, tmp_path):
    file = write_export(create_random_model(), tmp_path)
    arrays = safetensors.numpy.load_file(file)
    change(arrays)
    safetensors.numpy.save_file(arrays, file)
    with pytest.raises(UserError, match=message):
        temporal_jax.load(file)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", b"truncated", "is corrupt"),
        ("model.json", b'{"format_version": 99}', "Upgrade"),
    ],
)
def test_unreadable_export_is_rejected(name, content, message, tmp_path):
    file = write_export(create_random_model("mixed"), tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        temporal_jax.load(file)


def test_missing_metadata_file_is_named(tmp_path):
    file = write_export(create_random_model("mixed"), tmp_path)
    (tmp_path / "model.json").unlink()
    with pytest.raises(UserError, match=r"model\.json' is missing"):
        temporal_jax.load(file)


FOREIGN_FILES = {
    "model.safetensors": safetensors.numpy.save({"weight": np.ones(3)}, {"format": "pt"}),
    "model.json": b'{"architecture": "bert", "format_version": 1}',
    "model.onnx": onnx.ModelProto(producer_name="pytorch").SerializeToString(),
}


@pytest.mark.parametrize("name", FOREIGN_FILES)
def test_only_overwrite_replaces_a_foreign_file(name, tmp_path):
    (tmp_path / name).write_bytes(FOREIGN_FILES[name])
    model, out = create_random_model("mixed"), tmp_path / name.replace("json", "safetensors")
    with pytest.raises(UserError, match=f"{name}' exists.*set overwrite"):
        write_export(model, out)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [FOREIGN_FILES[name]]
    write_export(model, out, overwrite=True)
    assert (tmp_path / name).read_bytes() != FOREIGN_FILES[name]


@pytest.mark.parametrize("name", ["model.safetensors", "model.onnx"])
def test_export_replaces_earlier_export(name, tmp_path):
    write_export(create_random_model("mixed"), tmp_path / name)
    before = (tmp_path / name).read_bytes()
    write_export(create_random_model("mixed", encoder__units=20), tmp_path / name)
    assert (tmp_path / name).read_bytes() != before


def test_metadata_of_another_export_is_rejected(tmp_path):
    model = create_random_model()
    write_export(model, tmp_path)
    earlier_metadata = (tmp_path / "model.json").read_bytes()
    write_export(dataclasses.replace(model, task_metadata=TaskMetadata(("x", "y", "z"))), tmp_path)
    (tmp_path / "model.json").write_bytes(earlier_metadata)
    with pytest.raises(UserError, match="describes another export"):
        temporal_jax.load(tmp_path)
