"""The PyTorch equivalents of `benchmarks.workloads`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from benchmarks import harness
from benchmarks.harness import Workload
from benchmarks.pytorch import backbones, cep
from benchmarks.pytorch.backbones import DEVICE, from_flax, to_flax


def create_step_workload(weights: str, config: Mapping[str, Any], variant: str) -> Workload:
    train_step = cep.TorchTrainStep(weights, config, variant)
    pixels = torch.from_numpy(harness.generate_triplets(config)).to(DEVICE)
    indices = torch.arange(len(pixels), device=DEVICE)
    run_once = functools.partial(train_step.apply_update, pixels, indices)
    return create_workload(run_once, lambda loss: {"loss": float(loss)})


def create_backbone_workload(weights: str, config: Mapping[str, Any], variant: str) -> Workload:
    model = backbones.TorchBackbone(weights, config["encoder"], variant)
    clips = torch.from_numpy(harness.generate_triplets(config)).to(DEVICE) / 255

    def run_once() -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
        features = model(clips)
        return features, torch.autograd.grad(features.sin().sum(), list(model.params.values()))

    def get_outputs(result: Any) -> dict[str, Any]:
        gradients = dict(zip(model.params, map(to_flax, result[1]), strict=True))
        return {"output": to_flax(result[0]), "gradient": harness.sample_elements(gradients)}

    return create_workload(run_once, get_outputs)


def create_layer_workload(
    shape: tuple, kernel_shape: tuple, strides: tuple, dtype: str
) -> Workload:
    arrays = harness.generate_arrays(shape, kernel_shape)
    x, kernel = (torch.from_numpy(array).to(getattr(torch, dtype)) for array in arrays)
    x, kernel = x.to(DEVICE).permute(0, 4, 1, 2, 3), from_flax(kernel)
    inputs = [value.requires_grad_() for value in ([kernel, x] if shape[-1] > 3 else [kernel])]

    def run_once() -> Sequence[torch.Tensor]:
        y = backbones.conv3d(x, kernel, strides)
        return torch.autograd.grad(y, inputs, y)

    return create_workload(run_once, lambda gradients: {"output": to_flax(gradients[0])})


def create_embed_workload(**arguments: Any) -> Workload:
    from benchmarks.pytorch import commands  # Only this workload needs the data stack.

    return Workload(lambda: commands.run_embed(**arguments))


def create_workload(run_once: Callable, get_outputs: Callable) -> Workload:
    if DEVICE == "cpu":
        return Workload(run_once, get_outputs=get_outputs)
    get_peak_bytes = torch.cuda.max_memory_allocated
    return Workload(run_once, lambda _: torch.cuda.synchronize(), get_outputs, get_peak_bytes)
