"""Every backbone in PyTorch, channels-last. The weights' names and shapes define its layers."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_FORMAT = torch.channels_last_3d
_ONES = (1, 1, 1)
_S3D_POOLS = (((1, 3, 3), (1, 2, 2)), ((3, 3, 3), (2, 2, 2)), ((2, 2, 2), (2, 2, 2)))
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # As JAX does.


def from_flax(value: Tensor) -> Tensor:
    """Returns a copy on the device, with a convolution's kernel in PyTorch's order."""
    if value.ndim == 5:
        return value.permute(4, 3, 0, 1, 2).to(DEVICE, memory_format=_FORMAT, copy=True)
    return value.to(DEVICE, copy=True)


def to_flax(value: Tensor) -> Any:
    value = value.permute(2, 3, 4, 1, 0) if value.ndim == 5 else value
    return value.detach().float().cpu().numpy()


class TorchBackbone:
    """The equivalent of `Encoder`, on one device.

    Args:
        weights: A safetensors file in the layout of an export. It may also contain heads.
        encoder: The config section, with a ResNet's `layout`.
        variant: With `one call`, the time groups share each convolution and are split for each
            normalization. With `three calls`, each group is encoded separately, without copies.
            With `inference`, normalization is folded into the convolutions.
    """

    def __init__(self, weights: str, encoder: Mapping[str, Any], variant: str) -> None:
        self.params: dict[str, Tensor] = {}
        self.stats: dict[str, Tensor] = {}
        for key, value in safetensors.torch.load_file(weights).items():
            kind, _, name = key.partition("/")
            (self.params if kind == "params" else self.stats)[name] = from_flax(value)
        for value in self.params.values():
            value.requires_grad_(variant != "inference")
        self.encoder, self.variant = encoder, variant
        self._blocks = sorted({name.partition("/")[0] for name in self.params})
        self._get_folded = functools.cache(self._fold_norm)

    def __call__(self, clips: Tensor) -> Tensor:
        """`[batch, group, T, H, W, 3]` in the 0 to 1 range to `[batch, group, features]`."""
        if self.variant == "three calls":
            return torch.stack([self.compute_features(group) for group in clips.unbind(1)], 1)
        features = self.compute_features(clips.transpose(0, 1).flatten(0, 1))
        return features.unflatten(0, (clips.shape[1], -1)).transpose(0, 1)

    def compute_features(self, clips: Tensor) -> Tensor:
        x = clips - 0.45
        if motion := self.encoder["motion"]:
            x = torch.lerp(x, torch.cat([clips[:, 1:], clips[:, -1:]], 1) - clips, motion)
        x = x.div_(0.225).permute(0, 4, 1, 2, 3).contiguous(memory_format=_FORMAT)
        trunks = {"s3dg": self._apply_s3dg, "slowfast": self._apply_slowfast}
        with torch.autocast(DEVICE, torch.bfloat16, self.encoder["dtype"] == "bfloat16"):
            maps = trunks.get(self.encoder["name"], self._apply_resnet)(x)
        return torch.cat([part.mean((2, 3, 4), dtype=torch.float32) for part in maps], 1)

    def _apply_resnet(self, x: Tensor) -> list[Tensor]:
        return [functools.reduce(self._apply_stage, range(4), self._apply_stem(x))]

    def _apply_slowfast(self, x: Tensor) -> list[Tensor]:
        slow = self._apply_stem(x[:, :, ::8].contiguous(memory_format=_FORMAT), "slow_")
        fast = self._apply_stem(x, "fast_")
        for stage in range(4):
            lateral = conv3d(fast, self.params[f"lateral{stage}/kernel"], (8, 1, 1))
            slow = self._apply_stage(torch.cat([slow, lateral], 1), stage, "slow_")
            fast = self._apply_stage(fast, stage, "fast_")
        return [slow, fast]

    def _apply_stem(self, x: Tensor, prefix: str = "") -> Tensor:
        layout = self.encoder["layout"]
        x = self._conv_norm(x, f"{prefix}stem_conv", f"{prefix}stem_norm", layout["stem_strides"])
        if (size := layout["pool_size"]) != _ONES:
            x = _max_pool(x, size, (min(2, size[0]), 2, 2))
        return x.relu_()

    def _apply_stage(self, x: Tensor, stage: int, prefix: str = "") -> Tensor:
        layout = self.encoder["layout"]
        layer_count, strided = (2, 1) if layout["block_type"] == "basic" else (3, 2)
        blocks = self._list_blocks(f"{prefix}stage{stage}")
        for path in blocks:
            is_strided = stage and path == blocks[0]
            strides = (layout["time_strides"][stage], 2, 2) if is_strided else _ONES
            y = x
            for n in range(1, layer_count + 1):
                y = y.relu_() if n > 1 else y
                layer_strides = strides if n == strided else _ONES
                y = self._conv_norm(y, f"{path}/conv{n}", f"{path}/norm{n}", layer_strides)
            if f"{path}/shortcut_norm/scale" in self.params:
                x = self._conv_norm(x, f"{path}/shortcut_conv", f"{path}/shortcut_norm", strides)
            x = y.add_(x)
            if layout["final_relu"] or (stage, path) != (3, blocks[-1]):
                x = x.relu_()
        return x

    def _apply_s3dg(self, x: Tensor) -> list[Tensor]:
        x = _max_pool(self._apply_separable(x, "stem0", 2), *_S3D_POOLS[0])
        x = self._apply_separable(self._conv_norm_relu(x, "stem1"), "stem2")
        for stage, pool in enumerate(_S3D_POOLS):
            x = _max_pool(x, *pool)
            for path in self._list_blocks(f"stage{stage}"):
                narrow = [self._conv_norm_relu(x, f"{path}/narrow{n}") for n in range(2)]
                wide = [self._apply_separable(narrow[n], f"{path}/separable{n}") for n in range(2)]
                pooled = self._conv_norm_relu(_max_pool(x, (3, 3, 3), _ONES), f"{path}/pooled")
                x = torch.cat([self._conv_norm_relu(x, f"{path}/plain"), *wide, pooled], 1)
        return [x]

    def _apply_separable(self, x: Tensor, path: str, stride: int = 1) -> Tensor:
        x = self._conv_norm_relu(x, f"{path}/space", (stride,) * 3)
        x = self._conv_norm_relu(x, f"{path}/time")
        kernel, bias = (self.params[f"{path}/gate/{name}"] for name in ("kernel", "bias"))
        gate = x.mean((2, 3, 4)) @ kernel + bias
        return x * gate.sigmoid().to(x.dtype)[..., None, None, None]

    def _conv_norm_relu(self, x: Tensor, path: str, strides: Sequence[int] = _ONES) -> Tensor:
        return self._conv_norm(x, f"{path}/conv", f"{path}/norm", strides).relu_()

    def _conv_norm(self, x: Tensor, conv: str, norm: str, strides: Sequence[int]) -> Tensor:
        if f"{conv}/space/kernel" in self.params:
            x = self._conv_norm(x, f"{conv}/space", f"{conv}/norm", (1, *strides[1:])).relu_()
            conv, strides = f"{conv}/time", (strides[0], 1, 1)
        if self.variant == "inference":
            kernel, bias = self._get_folded(conv, norm)
            return conv3d(x, kernel, strides, bias)
        x = conv3d(x, self.params[f"{conv}/kernel"], strides)
        # Three updates with momentum 0.035 approximate Sync-TGN's single update with 0.1.
        arguments = *self._get_norm(norm), True, 0.035
        if self.variant == "three calls":
            return functional.batch_norm(x, *arguments)
        return torch.cat([functional.batch_norm(part, *arguments) for part in x.chunk(3)])

    def _fold_norm(self, conv: str, norm: str) -> tuple[Tensor, Tensor]:
        mean, var, scale, offset = self._get_norm(norm)
        gain = scale * (var + 1e-5).rsqrt()
        kernel = self.params[f"{conv}/kernel"] * gain.view(-1, 1, 1, 1, 1)
        return kernel.contiguous(memory_format=_FORMAT), offset - mean * gain

    def _get_norm(self, path: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        mean, var = (self.stats[f"{path}/{name}"] for name in ("mean", "var"))
        return mean, var, self.params[f"{path}/scale"], self.params[f"{path}/offset"]

    def _list_blocks(self, stage: str) -> list[str]:
        return [name for name in self._blocks if name.startswith(stage)]


def conv3d(x: Tensor, kernel: Tensor, strides: Sequence[int], bias: Tensor | None = None) -> Tensor:
    return functional.conv3d(x, kernel, bias, tuple(strides), [k // 2 for k in kernel.shape[2:]])


def _max_pool(x: Tensor, size: Sequence[int], strides: Sequence[int]) -> Tensor:
    padding = [(k - 1) // 2 for k in size]
    return functional.max_pool3d(x, tuple(size), tuple(strides), padding, ceil_mode=2 in size)
