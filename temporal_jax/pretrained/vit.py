"""DINOv2 and V-JEPA 2, in the format of the transformers library."""

import functools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from temporal_jax.numeric_types import PositiveFloat, PositiveInt, UnitInterval
from temporal_jax.pretrained.files import CONFIG_FILE, ModelFiles, read_json
from temporal_jax.pretrained.weights import Architecture, Conversion, Shape, convert_kernel

# The source of each layer of a block. `{}` stands for query, key and value.
_VJEPA2_LAYERS = {
    "attention_norm": "norm1",
    "attention_qkv": "attention.{}",
    "attention_output": "attention.proj",
    "mlp_norm": "norm2",
    "mlp_hidden": "mlp.fc1",
    "mlp_output": "mlp.fc2",
}
_DINOV2_LAYERS = _VJEPA2_LAYERS | {
    "attention_qkv": "attention.attention.{}",
    "attention_output": "attention.output.dense",
    "attention_scale": "layer_scale1.lambda1",
    "mlp_scale": "layer_scale2.lambda1",
}


class _ViTSchema(pydantic.BaseModel):
    """The fields that are not `Literal` are keys of the `encoder` section."""

    hidden_size: PositiveInt
    block_count: PositiveInt = pydantic.Field(alias="num_hidden_layers")
    head_count: PositiveInt = pydantic.Field(alias="num_attention_heads")
    patch_size: PositiveInt
    mlp_ratio: PositiveFloat = 4.0
    norm_epsilon: PositiveFloat = pydantic.Field(1e-6, alias="layer_norm_eps")
    hidden_act: Literal["gelu"] = "gelu"
    qkv_bias: Literal[True] = True

    def get_backbone_values(self) -> dict[str, Any]:
        return self.model_dump(include=_ViTSchema.model_fields.keys() - {"hidden_act", "qkv_bias"})


class _DINOv2Schema(_ViTSchema):
    architectures: list[Literal["Dinov2Model"]] | None = None
    image_size: PositiveInt
    num_channels: Literal[3] = 3
    use_swiglu_ffn: Literal[False] = False


class _VJEPA2Schema(_ViTSchema):
    architectures: list[Literal["VJEPA2Model"]] | None = None
    tubelet_size: PositiveInt = 2
    in_chans: Literal[3] = 3
    use_SiLU: Literal[False] = False


class _CropSize(pydantic.BaseModel):
    height: PositiveInt


class _PreprocessorSchema(pydantic.BaseModel):
    crop_size: _CropSize | PositiveInt
    image_mean: tuple[UnitInterval, UnitInterval, UnitInterval]
    image_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    do_normalize: Literal[True] = True
    do_rescale: Literal[True] = True
    rescale_factor: Annotated[float, pydantic.Field(gt=1 / 255.01, lt=1 / 254.99)] = 1 / 255


def read_dinov2(files: ModelFiles) -> Architecture:
    config = read_json(files, CONFIG_FILE, _DINOv2Schema)
    pixel_values, size = _read_preprocessor(files, "preprocessor_config.json")
    grid_size = max(1, config.image_size // config.patch_size)
    values = {"name": "dinov2", **config.get_backbone_values(), "position_grid_size": grid_size}
    get_conversion = functools.partial(_get_dinov2_conversion, config, grid_size)
    return Architecture(values | pixel_values, size, get_conversion, r"embeddings\.mask_token")


def read_vjepa2(files: ModelFiles) -> Architecture:
    config = read_json(files, CONFIG_FILE, _VJEPA2Schema)
    pixel_values, size = _read_preprocessor(files, "video_preprocessor_config.json")
    values = {"name": "vjepa2", **config.get_backbone_values(), "tubelet_size": config.tubelet_size}
    get_conversion = functools.partial(_get_vjepa2_conversion, config)
    return Architecture(values | pixel_values, size, get_conversion, r"predictor\..*")


def _read_preprocessor(files: ModelFiles, file_name: str) -> tuple[dict[str, Any], int]:
    config = read_json(files, file_name, _PreprocessorSchema)
    size = config.crop_size if isinstance(config.crop_size, int) else config.crop_size.height
    return {"pixel_mean": config.image_mean, "pixel_std": config.image_std}, size


def _get_dinov2_conversion(
    config: _DINOv2Schema, grid_size: int, path: str, shape: Shape
) -> Conversion:
    positions = {"embeddings.position_embeddings": (1, 1 + grid_size**2, config.hidden_size)}
    match path.split("/")[1:]:
        case ["class_token"]:  # It includes its position embedding, which is never interpolated.
            shapes = {"embeddings.cls_token": (1, 1, *shape), **positions}
            return Conversion(shapes, lambda token, x: np.add(token, x[:, :1], dtype=np.float32))
        case ["position_embedding"]:
            return Conversion(positions, lambda x: x[:, 1:])
        case ["patch_embedding", leaf]:
            layer, window = "embeddings.patch_embeddings.projection", (config.patch_size,) * 2
            return _convert_layer(layer, leaf, shape, window)
        case ["final_norm", leaf]:
            return _convert_layer("layernorm", leaf, shape)
    return _convert_block(_DINOV2_LAYERS, path, shape)


def _get_vjepa2_conversion(config: _VJEPA2Schema, path: str, shape: Shape) -> Conversion:
    match path.split("/")[1:]:
        case ["patch_embedding", leaf]:
            window = config.tubelet_size, config.patch_size, config.patch_size
            return _convert_layer("encoder.embeddings.patch_embeddings.proj", leaf, shape, window)
        case ["final_norm", leaf]:
            return _convert_layer("encoder.layernorm", leaf, shape)
    return _convert_block(_VJEPA2_LAYERS, path, shape)


def _convert_block(layers: Mapping[str, str], path: str, shape: Shape) -> Conversion:
    _, block, layer, *leaf = path.split("/")
    source = f"encoder.layer.{block.removeprefix('block')}.{layers[layer]}"
    if not leaf:
        return Conversion({source: shape})
    if layer != "attention_qkv":
        return _convert_layer(source, leaf[0], shape)
    parts = [
        _convert_layer(source.format(part), leaf[0], (*shape[:-1], shape[-1] // 3))
        for part in ("query", "key", "value")
    ]
    shapes = {name: part_shape for part in parts for name, part_shape in part.shapes.items()}
    return Conversion(shapes, lambda *tensors: np.concatenate(tensors).T)


def _convert_layer(layer: str, leaf: str, shape: Shape, window: Shape = ()) -> Conversion:
    """Converts a variable of a normalization, a dense layer, or a convolution over `window`."""
    if leaf != "kernel":
        return Conversion({f"{layer}.{'bias' if leaf == 'bias' else 'weight'}": shape})
    return convert_kernel(f"{layer}.weight", (*window, shape[0] // math.prod(window), shape[1]))
