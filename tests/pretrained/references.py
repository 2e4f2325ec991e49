"""The miniature models in plain NumPy, which read the publishers' tensors directly."""

import itertools
import json

import numpy as np
import safetensors.numpy
import scipy.special

from tests.helpers.pretrained import BLOCK_COUNT, HEAD_COUNT, PATCH_SIZE, PIXEL_MEAN, PIXEL_STD


def encode_clip(directory, clip):
    """Returns the feature map and the pooled features of a uint8 `[t, h, w, 3]` clip."""
    config = json.loads((directory / "config.json").read_text())
    tensors = safetensors.numpy.load_file(directory / "model.safetensors")
    x = (clip / 255 - PIXEL_MEAN) / PIXEL_STD
    if config.get("model_type") == "dinov2":
        maps, class_tokens = zip(*(encode_dinov2(tensors, config, f) for f in x), strict=True)
        return np.array(maps), np.mean(class_tokens, 0)
    if config.get("model_type") == "vjepa2":
        feature_map = encode_vjepa2(tensors, config, x)
    else:
        feature_map = np.array([encode_resnet(tensors, frame) for frame in x])
    return feature_map, feature_map.mean((0, 1, 2))


def encode_dinov2(tensors, config, frame):
    name = "embeddings.patch_embeddings.projection"
    patches = convolve(frame, tensors[f"{name}.weight"], PATCH_SIZE, 0) + tensors[f"{name}.bias"]
    positions = tensors["embeddings.position_embeddings"][0]
    grid = positions[1:].reshape(*[config["image_size"] // PATCH_SIZE] * 2, -1)
    grid = resize_rows(resize_rows(grid, len(patches)).swapaxes(0, 1), patches.shape[1])
    tokens = (patches + grid.swapaxes(0, 1)).reshape(-1, patches.shape[-1])
    x = np.concatenate([tensors["embeddings.cls_token"][0] + positions[:1], tokens])
    x = apply_blocks(tensors, config, x, "attention.", "output.dense", lambda head: head)
    x = apply_layer_norm(tensors, config, "layernorm", x)
    return x[1:].reshape(patches.shape), x[0]


def encode_vjepa2(tensors, config, clip):
    name = "encoder.embeddings.patch_embeddings.proj"
    kernels = np.unstack(tensors[f"{name}.weight"], axis=2)
    pairs = zip(clip[::2], [*clip[1::2], clip[-1]], strict=False)
    tubelets = tensors[f"{name}.bias"] + [
        convolve(first, kernels[0], PATCH_SIZE, 0) + convolve(second, kernels[1], PATCH_SIZE, 0)
        for first, second in pairs
    ]

    def rotate_head(head):
        result, part_size = head.copy(), 2 * (head.shape[1] // 3 // 2)
        for token, position in enumerate(np.ndindex(tubelets.shape[:3])):
            for axis, index in itertools.product(range(3), range(part_size)):
                angle = position[axis] / 10000 ** (2 * (index % (part_size // 2)) / part_size)
                column = axis * part_size + index
                partner = head[token, column - 1] if index % 2 else -head[token, column + 1]
                result[token, column] = head[token, column] * np.cos(angle)
                result[token, column] += partner * np.sin(angle)
        return result

    x = tubelets.reshape(-1, tubelets.shape[-1])
    x = apply_blocks(tensors, config, x, "", "proj", rotate_head)
    return apply_layer_norm(tensors, config, "encoder.layernorm", x).reshape(tubelets.shape)


def apply_blocks(tensors, config, x, input_prefix, output_name, rotate_head):
    def apply_linear(name, y):
        return y @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

    for block in (f"encoder.layer.{index}" for index in range(BLOCK_COUNT)):
        y = apply_layer_norm(tensors, config, f"{block}.norm1", x)
        projections = [
            np.split(apply_linear(f"{block}.attention.{input_prefix}{name}", y), HEAD_COUNT, 1)
            for name in ("query", "key", "value")
        ]
        heads = [
            scipy.special.softmax(rotate_head(q) @ rotate_head(k).T / np.sqrt(q.shape[1]), 1) @ v
            for q, k, v in zip(*projections, strict=True)
        ]
        y = apply_linear(f"{block}.attention.{output_name}", np.hstack(heads))
        x = x + y * tensors.get(f"{block}.layer_scale1.lambda1", 1)
        y = apply_linear(f"{block}.mlp.fc1", apply_layer_norm(tensors, config, f"{block}.norm2", x))
        y = apply_linear(f"{block}.mlp.fc2", y * scipy.special.ndtr(y))
        x = x + y * tensors.get(f"{block}.layer_scale2.lambda1", 1)
    return x


def apply_layer_norm(tensors, config, name, x):
    deviation = np.sqrt(x.var(1, keepdims=True) + config["layer_norm_eps"])
    y = (x - x.mean(1, keepdims=True)) / deviation
    return y * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]


def resize_rows(x, row_count, a=-0.75):
    """Cubic convolution (Keys, 1981) along the first axis."""
    result = np.zeros((row_count, *x.shape[1:]))
    for row, source in itertools.product(range(row_count), range(-2, len(x) + 2)):
        d = abs((row + 0.5) * len(x) / row_count - 0.5 - source)
        if d < 2:
            coefficients = [a + 2, -(a + 3), 0, 1] if d <= 1 else [a, -5 * a, 8 * a, -4 * a]
            result[row] += np.polyval(coefficients, d) * x[np.clip(source, 0, len(x) - 1)]
    return result


def encode_resnet(tensors, frame):
    def apply_unit(x, conv, norm, stride):
        kernel = tensors[f"{conv}.weight"]
        y = convolve(x, kernel, stride, kernel.shape[-1] // 2) - tensors[f"{norm}.running_mean"]
        y /= np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return y * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"]

    x = extract_windows(apply_unit(frame, "conv1", "bn1", 2).clip(0), 3, 2, 1).max((-2, -1))
    for block in sorted({name[: len("layer1.0")] for name in tensors if name.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        strides = [1, stride, 1] if f"{block}.conv3.weight" in tensors else [stride, 1]
        y = x
        for number, layer_stride in enumerate(strides, 1):
            y = apply_unit(y.clip(0), f"{block}.conv{number}", f"{block}.bn{number}", layer_stride)
        if f"{block}.downsample.0.weight" in tensors:
            x = apply_unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return x


def convolve(x, kernel, stride, padding):
    windows = extract_windows(x, kernel.shape[-1], stride, padding)
    return np.einsum("hwcij,ocij->hwo", windows, kernel)


def extract_windows(x, size, stride, padding):
    x = np.pad(x, [(padding, padding), (padding, padding), (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(x, (size, size), (0, 1))[::stride, ::stride]
