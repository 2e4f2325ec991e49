"""The `cep` training step in PyTorch: augmentation, losses and AdamW."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.pytorch.backbones import DEVICE, TorchBackbone

_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
# For each of the four predictions: the target clip, and the predictions that are hard negatives.
_PREDICTIONS = [(1, (1, 2)), (2, (0, 2)), (0, (1, 3)), (1, (1, 2))]
_CYCLES = [(1, "fb"), (1, "bf"), (0, "fb"), (0, "ffbb"), (2, "bf"), (2, "bbff")]


class TorchTrainStep:
    """`variant` is one of `TorchBackbone`'s, or `compiled` for `one call` under `torch.compile`."""

    def __init__(self, weights: str, config: Mapping[str, Any], variant: str) -> None:
        self.config, self.step_count = config, 0
        self.backbone = TorchBackbone(weights, config["encoder"], variant)
        self.yiq, self.rgb = _YIQ.to(DEVICE), _YIQ.inverse().to(DEVICE)
        params, decay = self.backbone.params, config["optimizer"]["weight_decay"]
        groups = [
            {"params": [p for p in params.values() if p.ndim > 1], "weight_decay": decay},
            {"params": [p for p in params.values() if p.ndim == 1], "weight_decay": 0.0},
        ]
        self.optimizer = torch.optim.AdamW(groups, fused=True)
        self.compute_loss: Any = self._compute_loss
        if variant == "compiled":
            self.compute_loss = torch.compile(self._compute_loss)

    def apply_update(self, pixels: Tensor, video_indices: Tensor) -> Tensor:
        """Takes uint8 triplets on the device, and returns the loss without waiting for it."""
        config = self.config["optimizer"]
        warmup = min(1, (self.step_count + 1) / (config["warmup_steps"] + 1))
        cosine = (1 + math.cos(math.pi * self.step_count / self.config["train"]["steps"])) / 2
        for group in self.optimizer.param_groups:
            group["lr"] = config["learning_rate"] * warmup * cosine
        loss = self.compute_loss(pixels, video_indices)
        loss.backward()
        self.gradient_norm = torch.nn.utils.get_total_norm(
            [p.grad for p in self.backbone.params.values() if p.grad is not None]
        )
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.step_count += 1
        return loss.detach()

    def _compute_loss(self, pixels: Tensor, video_indices: Tensor) -> Tensor:
        config, features = self.config["cep"], self.backbone(self._augment_clips(pixels))
        z = self._apply_mlp("head", features, config["head_layers"])
        same_video = (video_indices[:, None] == video_indices.repeat_interleave(3))[:, None]
        easy_logits = (z @ z.flatten(0, 1).T).masked_fill(same_video, -math.inf)

        def info_nce(anchors: list[int], candidates: Tensor) -> Tensor:
            """Computes InfoNCE. In `[b, n, k, d]` `candidates`, index 0 of `k` is the positive."""
            similarities = (z[:, anchors, None] * candidates).sum(3)
            logits = torch.cat([similarities, easy_logits[:, anchors]], 2) / config["temperature"]
            return -logits.log_softmax(2)[..., 0].mean()

        predictions = self._apply_predictor("f", z[:, :2]), self._apply_predictor("b", z[:, 1:])
        embeddings = torch.cat([z, *predictions], 1)
        indices = [
            [3 + n, *(t for t in range(3) if t != target), *(3 + i for i in negatives)]
            for n, (target, negatives) in enumerate(_PREDICTIONS)
        ]
        candidates = torch.stack([embeddings[:, row] for row in indices], 1)
        prediction = info_nce([target for target, _ in _PREDICTIONS], candidates)
        first, second = map(list, zip(*itertools.permutations(range(3), 2), strict=True))
        instance = info_nce(first, z[:, second, None])

        starts = [z[:, start] for start, _ in _CYCLES]
        ends = list(starts)
        for depth, letter in itertools.product(range(4), "fb"):
            cycles = [i for i, (_, path) in enumerate(_CYCLES) if path[depth : depth + 1] == letter]
            outputs = self._apply_predictor(letter, torch.stack([ends[i] for i in cycles], 1))
            for i, end in zip(cycles, outputs.unbind(1), strict=True):
                ends[i] = end
        cycle = (torch.stack(starts) - torch.stack(ends)).norm(dim=2).sum(0).mean()
        terms = {"prediction": prediction, "cycle": cycle, "instance": instance}
        return torch.stack([config[f"{name}_weight"] * term for name, term in terms.items()]).sum()

    def _apply_predictor(self, letter: str, z: Tensor) -> Tensor:
        noise = self.config["cep"]["noise_scale"] * torch.randn_like(z[..., : z.shape[2] // 2])
        network = "forward" if letter == "f" else "backward"
        return self._apply_mlp(network, torch.cat([z, noise], 2), 4)

    def _apply_mlp(self, path: str, x: Tensor, layer_count: int) -> Tensor:
        params = self.backbone.params
        for n in range(layer_count - 1):
            x = x @ params[f"{path}/dense{n}/kernel"]
            scale, offset = (
                params[f"{path}/norm{n}/{k}"].repeat(x.shape[1]) for k in ("scale", "offset")
            )
            normalized = functional.batch_norm(x.flatten(1), None, None, scale, offset, True)
            x = normalized.view_as(x).relu()
        x = x @ params[f"{path}/out/kernel"] + params[f"{path}/out/bias"]
        return functional.normalize(x, dim=2)

    def _augment_clips(self, pixels: Tensor) -> Tensor:
        config, shape = self.config["augment"], (*pixels.shape[:2], 1, 1, 1, 1)

        def sample_mask(name: str) -> Tensor:
            return torch.rand(shape, device=DEVICE) < config[name]

        def sample_factor(name: str) -> Tensor:
            return 1 + config[name] * (2 * torch.rand(shape, device=DEVICE) - 1)

        x = torch.where(sample_mask("flip"), pixels.flip(4), pixels).div(255)
        mean_frame = x.mean(2, keepdim=True)
        mean_luma = (mean_frame.mean((3, 4), keepdim=True) * self.yiq[0]).sum(5, keepdim=True)
        fade = sample_mask("fade_background") * (2 * torch.rand(shape, device=DEVICE)).clamp(max=1)
        x -= fade * (mean_frame - mean_luma)
        saturation = ~sample_mask("grey") * sample_factor("saturation")
        angle = 2 * math.pi * (sample_factor("hue") - 1)
        cos, sin = (saturation * angle.cos()).flatten(), (saturation * angle.sin()).flatten()
        zero = torch.zeros_like(cos)
        entries = [zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos]
        chroma = torch.stack(entries, 1).view(-1, 3, 3)
        brightness, contrast = sample_factor("brightness"), sample_factor("contrast")
        color = (self.rgb @ chroma @ self.yiq).mT * (brightness * contrast).view(-1, 1, 1)
        offset = (brightness * (1 - contrast) * mean_luma).view(-1, 1, 1)
        return torch.baddbmm(offset, x.view(len(color), -1, 3), color).clamp_(0, 1).view_as(x)
