"""DINOv2 and V-JEPA 2 with the transformers library, SDPA and inference mode.

python -m benchmarks.pytorch.pretrained JOB.pickle
"""

import concurrent.futures
import importlib
import itertools
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks import harness
from benchmarks.harness import Workload
from benchmarks.pytorch.backbones import DEVICE
from benchmarks.pytorch.decoders import DECODERS
from benchmarks.pytorch.workloads import create_workload


def embed_videos(
    reference: str,
    clip_shape: Sequence[int],
    pixel_mean: Sequence[float],
    pixel_std: Sequence[float],
    frame_indices: Mapping[str, np.ndarray],
    dtype: str,
    decoder: str,
    batch_size: int,
    output_path: str,
    use_onednn: bool = False,
) -> None:
    """Writes an embedding for each video, while threads decode straight to the model's size.

    The file also gets the `seconds` and `cpu_seconds` that this took, without imports and loading.
    """
    importlib.import_module(decoder)
    if use_onednn:
        torch.nn.Linear.forward = _apply_onednn_linear
    repository, revision = reference.removeprefix("hf://").split("@")
    model = transformers.AutoModel.from_pretrained(
        repository, revision=revision, dtype=getattr(torch, dtype), attn_implementation="sdpa"
    ).to(DEVICE)
    mean, std = (255 * torch.tensor(values, device=DEVICE) for values in (pixel_mean, pixel_std))

    def read_clip(path: str) -> np.ndarray:
        reader = DECODERS[decoder](path, (clip_shape[2], clip_shape[1]))
        return reader.read_frames(frame_indices[path])

    start, cpu_start, rows = time.perf_counter(), time.process_time(), []
    thread_count = 1 if DEVICE == "cpu" else harness.CORE_COUNT
    with concurrent.futures.ThreadPoolExecutor(thread_count) as pool, torch.inference_mode():
        for batch in itertools.batched(pool.map(read_clip, frame_indices), batch_size):
            clips = torch.from_numpy(np.stack(batch)).to(DEVICE, non_blocking=True)
            rows.append(_encode_clips(model, (clips - mean) / std))
    np.savez(
        output_path,
        embeddings=torch.cat(rows).cpu().numpy(),
        seconds=time.perf_counter() - start,
        cpu_seconds=time.process_time() - cpu_start,
    )


def create_encoder_workload(
    name: str, shape: tuple, dtype: str, gradient: bool, compiled: bool
) -> Workload:
    """The equivalent of `benchmarks.workloads.create_encoder_workload`, with other weights."""
    config = {
        "dinov2": transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518),
        "vjepa2": transformers.VJEPA2Config(crop_size=shape[2]),
    }[name]
    with torch.device(DEVICE):
        model = transformers.AutoModel.from_config(
            config, dtype=getattr(torch, dtype), attn_implementation="sdpa"
        ).eval()
        clips = torch.randint(256, shape, dtype=torch.uint8)
    encode = torch.compile(_encode_clips) if compiled else _encode_clips

    def run_once() -> Any:
        with torch.inference_mode(not gradient):
            features = encode(model, clips / 255)
            if not gradient:
                return features
            return torch.autograd.grad(
                features.sin().sum(), list(model.parameters()), allow_unused=True
            )

    return create_workload(run_once, lambda _: {})


def _apply_onednn_linear(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """PyTorch's default is MKL, which reaches half of oneDNN's rate on some AMD processors."""
    return torch.ops.mkldnn._linear_pointwise(x, layer.weight, layer.bias, "none", [], "")


def _encode_clips(model: Any, clips: torch.Tensor) -> torch.Tensor:
    pixels = clips.to(model.dtype).permute(0, 1, 4, 2, 3)
    if model.config.model_type == "vjepa2":
        return model(pixels, skip_predictor=True).last_hidden_state.float().mean(1)
    return model(pixels.flatten(0, 1)).pooler_output.unflatten(0, clips.shape[:2]).float().mean(1)


if __name__ == "__main__":
    embed_videos(**pickle.loads(Path(sys.argv[1]).read_bytes()))
