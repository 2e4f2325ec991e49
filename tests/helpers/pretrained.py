"""Miniature models with random weights, in the file layouts of transformers and timm."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

FAMILIES = ("dinov2", "vjepa2", "resnet")
# They differ from the defaults of the `encoder` section, and between channels.
PIXEL_MEAN, PIXEL_STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)
SIZE, PATCH_SIZE, HIDDEN_SIZE, HEAD_COUNT, BLOCK_COUNT = 32, 8, 32, 2, 2
_RESNET_STEM_WIDTH = 4


def write_miniature_model(directory, family: str, seed: int = 0) -> Path:
    """Writes a model of `family`, one of `FAMILIES` or `resnet50`, and returns its directory."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    describe = _describe_resnet if family.startswith("resnet") else _describe_vit
    json_files, shapes = describe(family)
    for name, content in json_files.items():
        (directory / name).write_text(json.dumps(content))
    generator = np.random.default_rng(seed)
    tensors = {name: _sample_tensor(generator, name, shape) for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, directory / "model.safetensors")
    return directory


def _sample_tensor(generator, name, shape):
    if name.endswith("num_batches_tracked"):
        return np.array(1)
    if not name.endswith(("weight", "running_var", "lambda1")):
        return generator.normal(0, 0.2, shape).astype(np.float32)
    if len(shape) == 1:
        return generator.uniform(0.5, 1.5, shape).astype(np.float32)
    return generator.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)


def _describe_layer(name, *shape):
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def _describe_vit(family):
    size, is_dinov2 = HIDDEN_SIZE, family == "dinov2"
    config = {
        "model_type": family,
        "hidden_size": size,
        "num_hidden_layers": BLOCK_COUNT,
        "num_attention_heads": HEAD_COUNT,
        "patch_size": PATCH_SIZE,
        "mlp_ratio": 2,
        "layer_norm_eps": 1e-3,
        "hidden_act": "gelu",
        "qkv_bias": True,
    }
    if is_dinov2:
        config |= {"architectures": ["Dinov2Model"], "image_size": 5 * PATCH_SIZE}
        window = PATCH_SIZE, PATCH_SIZE
        shapes = {
            "embeddings.cls_token": (1, 1, size),
            "embeddings.mask_token": (1, size),
            "embeddings.position_embeddings": (1, 1 + 5 * 5, size),
            **_describe_layer("embeddings.patch_embeddings.projection", size, 3, *window),
            **_describe_layer("layernorm", size),
        }
        attention = ["attention.query", "attention.key", "attention.value", "output.dense"]
    else:
        config |= {"architectures": ["VJEPA2Model"], "tubelet_size": 2, "crop_size": SIZE}
        window = 2, PATCH_SIZE, PATCH_SIZE
        shapes = {
            **_describe_layer("encoder.embeddings.patch_embeddings.proj", size, 3, *window),
            **_describe_layer("encoder.layernorm", size),
            **_describe_layer("predictor.proj", size, 8),
        }
        attention = ["query", "key", "value", "proj"]
    for block in (f"encoder.layer.{index}" for index in range(BLOCK_COUNT)):
        for layer in attention:
            shapes |= _describe_layer(f"{block}.attention.{layer}", size, size)
        shapes |= _describe_layer(f"{block}.mlp.fc1", 2 * size, size)
        shapes |= _describe_layer(f"{block}.mlp.fc2", size, 2 * size)
        for number in (1, 2):
            shapes |= _describe_layer(f"{block}.norm{number}", size)
            if is_dinov2:
                shapes[f"{block}.layer_scale{number}.lambda1"] = (size,)
    preprocessor = {
        "crop_size": {"height": SIZE, "width": SIZE},
        "image_mean": PIXEL_MEAN,
        "image_std": PIXEL_STD,
        "rescale_factor": 1 / 255,
    }
    preprocessor_file = f"{'' if is_dinov2 else 'video_'}preprocessor_config.json"
    return {"config.json": config, preprocessor_file: preprocessor}, shapes


def _describe_resnet(family):
    is_bottleneck, shapes = family == "resnet50", {}

    def add_convolution(name, norm, output_size, input_size, kernel_size):
        shapes[f"{name}.weight"] = output_size, input_size, kernel_size, kernel_size
        for leaf in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            shapes[f"{norm}.{leaf}"] = (output_size,)

    channels = _RESNET_STEM_WIDTH
    add_convolution("conv1", "bn1", channels, 3, 7)
    for stage, block_count in enumerate((3, 4, 6, 3) if is_bottleneck else (2, 2, 2, 2)):
        width = _RESNET_STEM_WIDTH * 2**stage
        layers = [(width, 1), (width, 3), (4 * width, 1)] if is_bottleneck else [(width, 3)] * 2
        for block in (f"layer{stage + 1}.{index}" for index in range(block_count)):
            if channels != layers[-1][0]:
                names = f"{block}.downsample.0", f"{block}.downsample.1"
                add_convolution(*names, layers[-1][0], channels, 1)
            for number, (output_size, kernel_size) in enumerate(layers, 1):
                names = f"{block}.conv{number}", f"{block}.bn{number}"
                add_convolution(*names, output_size, channels, kernel_size)
                channels = output_size
    config = {
        "architecture": "resnet50" if is_bottleneck else "resnet18",
        "num_features": channels,
        "pretrained_cfg": {"input_size": [3, SIZE, SIZE], "mean": PIXEL_MEAN, "std": PIXEL_STD},
    }
    return {"config.json": config}, shapes | _describe_layer("fc", 10, channels)
