"""Video backbones by name."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import flax.linen as nn

from temporal_jax.encoders.backbone import ConvBackboneConfig
from temporal_jax.encoders.flow import FlowConfig, FlowDINOv2, FlowDINOv2Config, FlowNetwork
from temporal_jax.encoders.resnet import LAYOUTS, ResNetFactory
from temporal_jax.encoders.s3dg import S3DG
from temporal_jax.encoders.slowfast import SlowFast
from temporal_jax.encoders.video import SHARED_KEYS, VideoEncoder
from temporal_jax.encoders.vit import VJEPA2, DINOv2, DINOv2Config, VJEPA2Config


class BackboneSpec(NamedTuple):
    config_class: type
    factory: Callable[..., nn.Module]


BACKBONES: dict[str, BackboneSpec] = {
    **{
        name: BackboneSpec(ConvBackboneConfig, ResNetFactory(layout))
        for name, layout in LAYOUTS.items()
    },
    "s3dg": BackboneSpec(ConvBackboneConfig, S3DG),
    "slowfast": BackboneSpec(ConvBackboneConfig, SlowFast),
    "flow": BackboneSpec(FlowConfig, FlowNetwork),
    "flow_dinov2": BackboneSpec(FlowDINOv2Config, FlowDINOv2),
    "dinov2": BackboneSpec(DINOv2Config, DINOv2),
    "vjepa2": BackboneSpec(VJEPA2Config, VJEPA2),
}
_BUILT_IN_NAMES = frozenset(BACKBONES)


def register_backbone(name: str, config_class: type, factory: Callable[..., nn.Module]) -> None:
    """Makes a Flax Linen module available as `encoder.name`. A later call replaces it.

    The module is called with normalized clips `[batch, time, height, width, 3]`, and with
    `train=True` or `False` if its `__call__` has that parameter. It returns `[batch, features]`,
    `[batch, time, features]`, `[batch, time, height, width, features]` or an `EncoderOutput`.
    Its variables must be `params` or `batch_stats`.

    Args:
        name: The value of `encoder.name` that selects the backbone.
        config_class: A frozen dataclass. Its fields become keys of the `encoder` section.
        factory: Returns the module, given an instance of `config_class`. A parameter called `norm`
            receives the constructor of the `encoder.norm` layer, and one called `dtype` receives
            `encoder.dtype`.

    Raises:
        ValueError: `name` is a built-in backbone, or a field is a key that all backbones share.
        TypeError: `config_class` is not a frozen dataclass.
    """
    if name in _BUILT_IN_NAMES:
        raise ValueError(f"name={name!r} is a built-in backbone. Choose another name.")
    is_hashable = isinstance(config_class, type) and issubclass(config_class, Hashable)
    if not (is_hashable and dataclasses.is_dataclass(config_class)):
        raise TypeError(f"config_class={config_class!r} must be a dataclass with frozen=True.")
    if shared := {field.name for field in dataclasses.fields(config_class)} & set(SHARED_KEYS):
        raise ValueError(
            f"config_class has the field {min(shared)!r}, which is a key of every encoder section."
            " Rename the field."
        )
    BACKBONES[name] = BackboneSpec(config_class, factory)


def list_custom_backbones() -> dict[str, BackboneSpec]:
    return {name: spec for name, spec in BACKBONES.items() if name not in _BUILT_IN_NAMES}


def create_encoder(name: str, **values: Any) -> VideoEncoder:
    """Returns the encoder for the other `values` of an `encoder` section, without validation."""
    config_class, factory = BACKBONES[name]
    shared = {key: values.pop(key) for key in SHARED_KEYS if key in values}
    return VideoEncoder(name, **shared, backbone_config=config_class(**values), factory=factory)
