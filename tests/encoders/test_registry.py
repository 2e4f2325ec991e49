import dataclasses
import pickle

import jax
import numpy as np
import pytest

from data_pipelines.errors import UserError
from temporal_jax.encoders import BACKBONES, VideoEncoder, create_encoder, register_backbone
from tests.encoders import backbones
from tests.helpers import small_configs


@pytest.mark.parametrize(
    ("name", "config_class", "error", "message"),
    [
        ("resnet18", backbones.BackboneConfig, ValueError, "'resnet18' is a built-in backbone"),
        ("custom", dict, TypeError, "must be a dataclass with frozen=True"),
        ("custom", backbones.BackboneConfig(), TypeError, "must be a dataclass with frozen=True"),
        ("custom", dataclasses.make_dataclass("Mutable", []), TypeError, "frozen=True"),
        (
            "custom",
            dataclasses.make_dataclass("Colliding", ["dtype"], frozen=True),
            ValueError,
            "field 'dtype'",
        ),
    ],
)
def test_invalid_registration_is_rejected(name, config_class, error, message):
    with pytest.raises(error, match=message):
        register_backbone(name, config_class, backbones.LayerNormBackbone)
    assert "custom" not in BACKBONES


def test_unhashable_config_is_rejected():
    config_class = dataclasses.make_dataclass("Sizes", [("sizes", list[int])], frozen=True)
    overrides = backbones.get_backbone_overrides("layer_norm") | {"encoder__sizes": [1, 2]}
    with (
        backbones.register_temporarily(backbones.LayerNormBackbone, config_class),
        pytest.raises(UserError, match=r"must be hashable.*tuples"),
    ):
        small_configs.create_config(**overrides)


def test_registering_again_bypasses_caches():
    apply_encoder, clips = jax.jit(VideoEncoder.apply, static_argnums=0), np.ones((1, 2, 4, 4, 3))
    for size in (1, 2):

        class SliceBackbone(backbones.Backbone):
            feature_count = size

            def __call__(self, clips):
                return clips[..., : self.feature_count]

        encoder = backbones.create_custom_encoder(SliceBackbone)
        assert encoder.get_feature_count(clips.shape[1:]) == size
        assert apply_encoder(encoder, {}, clips).pooled.shape == (1, size)


@pytest.mark.parametrize("name", ["resnet18", "s3dg"])
def test_built_in_encoder_equals_its_pickled_copy(name):
    encoder = create_encoder(name)
    assert pickle.loads(pickle.dumps(encoder)) in {encoder}
