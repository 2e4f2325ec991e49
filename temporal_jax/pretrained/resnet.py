"""ResNet-18 and ResNet-50, in the format of the timm library."""

import re
from typing import Annotated, Any, Literal

import pydantic

from temporal_jax.numeric_types import PositiveFloat, PositiveInt, UnitInterval
from temporal_jax.pretrained.files import CONFIG_FILE, ModelFiles, read_json
from temporal_jax.pretrained.weights import Architecture, Conversion, Shape, convert_kernel

_LAYERS = {
    "stem_conv": "conv1",
    "stem_norm": "bn1",
    "shortcut_conv": "downsample.0",
    "shortcut_norm": "downsample.1",
}
_NORM_LEAVES = {"scale": "weight", "offset": "bias", "mean": "running_mean", "var": "running_var"}


class _Preprocessing(pydantic.BaseModel):
    input_size: tuple[Literal[3], PositiveInt, PositiveInt]
    mean: tuple[UnitInterval, UnitInterval, UnitInterval]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]


class _ResNetSchema(pydantic.BaseModel):
    architecture: Literal["resnet18", "resnet50"]
    num_features: PositiveInt | None = None
    global_pool: Literal["avg"] = "avg"
    # They can change strides and activations, which the tensors would not reveal.
    model_args: Annotated[dict[str, Any], pydantic.Field(max_length=0)] | None = None
    pretrained_cfg: _Preprocessing


def read_resnet(files: ModelFiles) -> Architecture:
    config = read_json(files, CONFIG_FILE, _ResNetSchema)
    standard_features = {"resnet18": 512, "resnet50": 2048}[config.architecture]
    values = {
        "name": f"{config.architecture}_2d",
        "width": (config.num_features or standard_features) / standard_features,
        "pixel_mean": config.pretrained_cfg.mean,
        "pixel_std": config.pretrained_cfg.std,
    }
    size = config.pretrained_cfg.input_size[1]
    return Architecture(values, size, _get_conversion, r"fc\.(weight|bias)|.*\.num_batches_tracked")


def _get_conversion(path: str, shape: Shape) -> Conversion:
    *_, layer, leaf = path.split("/")
    source = _LAYERS.get(layer, layer.replace("norm", "bn"))
    if block := re.search(r"stage(\d+)_block(\d+)", path):
        source = f"layer{int(block[1]) + 1}.{block[2]}.{source}"
    if leaf == "kernel":
        return convert_kernel(f"{source}.weight", shape[1:])
    return Conversion({f"{source}.{_NORM_LEAVES[leaf]}": shape})
