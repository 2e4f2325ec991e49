import json

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from data_pipelines.errors import UserError
from temporal_jax.encoders import create_encoder
from temporal_jax.pretrained import is_pretrained, read_pretrained
from tests.helpers import small_configs
from tests.helpers.pretrained import FAMILIES, SIZE, write_miniature_model
from tests.pretrained import references

PREPROCESSOR = "preprocessor_config.json"
NORM_BIAS = "encoder.layer.1.norm2.bias"


def edit_json(file, **changes):
    content = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def edit_tensors(directory, changes):
    tensors = safetensors.numpy.load_file(file := directory / "model.safetensors") | changes
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if v is not None}, file)


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("dinov2", (2, 40, 40)),  # The grid of its position embeddings.
        ("dinov2", (3, 16, 56)),
        ("vjepa2", (4, 32, 32)),
        ("vjepa2", (3, 16, 24)),
        ("vjepa2", (1, 16, 16)),
        ("resnet", (2, 45, 45)),
        pytest.param("resnet50", (2, 45, 45), marks=pytest.mark.slow),
    ],
)
def test_features_equal_numpy(family, shape, tmp_path):
    model = read_pretrained(write_miniature_model(tmp_path, family))
    clips = np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8)
    output = jax.jit(create_encoder(**model.encoder).apply)(model.variables, clips[:, None])
    for index, clip in enumerate(clips):
        for actual, expected in zip(output, references.encode_clip(tmp_path, clip), strict=True):
            np.testing.assert_allclose(actual[index, 0], expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_model_has_absolute_reference_and_own_size(family, tmp_path, monkeypatch):
    write_miniature_model(tmp_path / "model", family)
    monkeypatch.chdir(tmp_path)
    model = read_pretrained("model")
    assert (model.reference, model.size) == (str(tmp_path / "model"), SIZE)


def test_jax_uses_the_variables_without_a_copy(tmp_path):
    variables = read_pretrained(write_miniature_model(tmp_path, "dinov2")).variables
    for array in jax.tree.leaves(variables):
        assert jax.device_put(array).unsafe_buffer_pointer() == array.ctypes.data


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_tensors_become_float32(dtype, tmp_path):
    write_miniature_model(tmp_path, "dinov2")
    edit_tensors(tmp_path, {NORM_BIAS: np.arange(32).astype(dtype)})
    bias = read_pretrained(tmp_path).variables["params"]["block1"]["mlp_norm"]["bias"]
    np.testing.assert_array_equal(bias, np.arange(32, dtype=np.float32), strict=True)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("dinov2", {"model_type": "dinov2_with_registers"}, "architecture 'dinov2_with_registers'"),
        ("dinov2", {"model_type": None}, "architecture 'unknown'"),
        ("dinov2", {"use_swiglu_ffn": True}, "use_swiglu_ffn=True"),
        ("dinov2", {"hidden_act": "gelu_new"}, "hidden_act='gelu_new'"),
        ("dinov2", {"qkv_bias": False}, "qkv_bias=False"),
        ("dinov2", {"architectures": ["Dinov2ForImageClassification"]}, "ForImageClassification"),
        ("dinov2", {"num_hidden_layers": None}, "has no num_hidden_layers"),
        ("dinov2", {"num_attention_heads": 5}, "head_count=5 must divide"),
        ("vjepa2", {"use_SiLU": True}, "use_SiLU=True"),
        ("resnet", {"architecture": "resnet50d"}, "architecture 'timm/resnet50d'"),
        ("resnet", {"architecture": None, "model_type": "resnet"}, "architecture 'resnet'"),
        ("resnet", {"model_args": {"output_stride": 8}}, "output_stride"),
        ("resnet", {"global_pool": "max"}, "global_pool='max'"),
    ],
)
def test_unsupported_config_raises(family, changes, message, tmp_path):
    edit_json(write_miniature_model(tmp_path, family) / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        read_pretrained(tmp_path)


@pytest.mark.parametrize("changes", [{"rescale_factor": 1 / 127.5}, {"do_normalize": False}])
def test_unsupported_preprocessing_raises(changes, tmp_path):
    edit_json(write_miniature_model(tmp_path, "dinov2") / PREPROCESSOR, **changes)
    with pytest.raises(UserError, match=f"{PREPROCESSOR} has {min(changes)}="):
        read_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({NORM_BIAS: None}, f"has no tensor {NORM_BIAS}"),
        ({"embeddings.register_tokens": np.ones((1, 4, 32))}, "unexpected tensor embeddings.reg"),
        ({NORM_BIAS: np.ones((1, 32))}, r"of shape \(1, 32\), not \(32,\)"),
        ({NORM_BIAS: np.ones(32, np.int8)}, "as I8"),
    ],
)
def test_mismatched_tensor_raises(changes, message, tmp_path):
    edit_tensors(write_miniature_model(tmp_path, "dinov2"), changes)
    with pytest.raises(UserError, match=message):
        read_pretrained(tmp_path)


@pytest.mark.parametrize("file_name", ["config.json", PREPROCESSOR, "model.safetensors"])
def test_missing_file_raises(file_name, tmp_path):
    (write_miniature_model(tmp_path, "dinov2") / file_name).unlink()
    with pytest.raises(UserError, match=f"has no {file_name}"):
        read_pretrained(tmp_path)


@pytest.mark.parametrize("file_name", ["config.json", PREPROCESSOR, "model.safetensors"])
@pytest.mark.parametrize("length", [0, -4])
def test_truncated_file_raises(file_name, length, tmp_path):
    file = write_miniature_model(tmp_path, "dinov2") / file_name
    file.write_bytes(file.read_bytes()[:length])
    assert is_pretrained(tmp_path)
    with pytest.raises(UserError, match=f"{file_name}' is corrupt"):
        read_pretrained(tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_is_pretrained_accepts_a_model_directory(family, tmp_path):
    assert is_pretrained(write_miniature_model(tmp_path, family))


@pytest.mark.parametrize("name", [".", "config.json", "missing"])
def test_is_pretrained_rejects_other_paths(name, tmp_path):
    (tmp_path / "config.json").write_text('{"seed": 0}')
    assert not is_pretrained(tmp_path / name)


def test_reading_is_independent_of_unused_tensors(tmp_path):
    expected = read_pretrained(write_miniature_model(tmp_path, "vjepa2")).variables
    edit_tensors(tmp_path, {"predictor.proj.weight": None, "predictor.other": np.ones(3, bool)})
    small_configs.assert_trees_equal(read_pretrained(tmp_path).variables, expected)
