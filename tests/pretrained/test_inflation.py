import jax
import numpy as np
import pytest

from temporal_jax.encoders import create_encoder
from temporal_jax.pretrained import inflate_variables, read_pretrained
from tests.helpers.pretrained import write_miniature_model
from tests.pretrained import references

CLIP_SHAPE = (5, 32, 32, 3)


def inflate_model(directory, family, **values):
    model = read_pretrained(write_miniature_model(directory, family))
    encoder = create_encoder(**model.encoder | values)
    return encoder, inflate_variables(model.variables, encoder.get_variable_shapes(CLIP_SHAPE))


@pytest.mark.parametrize(
    "name",
    ["resnet18"]
    + [pytest.param(n, marks=pytest.mark.slow) for n in ("resnet50", "slow50", "slow50_strided")],
)
def test_still_clip_has_the_features_of_its_frame(name, tmp_path):
    family = "resnet" if name == "resnet18" else "resnet50"
    encoder, variables = inflate_model(tmp_path, family, name=name)
    frame = np.random.default_rng(0).integers(0, 256, (1, *CLIP_SHAPE[1:]), np.uint8)
    pooled = jax.jit(encoder.apply)(variables, np.broadcast_to(frame, (1, 1, *CLIP_SHAPE))).pooled
    expected = references.encode_clip(tmp_path, frame)[1]
    np.testing.assert_allclose(pooled[0, 0], expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(
    "values", [{"name": "resnet_narrow"}, {"name": "resnet18", "width": 0.125}], ids=str
)
def test_other_layers_do_not_fit(values, tmp_path):
    assert inflate_model(tmp_path, "resnet", **values)[1] is None


def test_temporal_kernel_does_not_fit_a_framewise_layout():
    shapes = {"kernel": jax.ShapeDtypeStruct((1, 3, 3, 2, 2), np.float32)}
    assert inflate_variables({"kernel": np.ones((3, 3, 3, 2, 2))}, shapes) is None
