"""`pretrain` and `embed` as PyTorch programs, whose worker processes read with decord.

python -m benchmarks.pytorch.commands JOB.pickle
"""

import json
import pickle
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils import data

from benchmarks import harness
from benchmarks.pytorch import backbones, cep, reading
from benchmarks.pytorch.backbones import DEVICE
from data_pipelines.sampling import ClipConfig


class _FunctionDataset(data.Dataset):
    def __init__(self, count: int, read_item: Callable[[int], Any]) -> None:
        self.count, self.read_item = count, read_item

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.read_item(index)


def run_pretrain(
    weights: str, config: Mapping[str, Any], sizes: reading.Sizes, variant: str, output_path: str
) -> None:
    """Trains, and logs in the format of `metrics.jsonl`. It saves no checkpoint."""
    train, clip, paths = config["train"], ClipConfig(**config["clip"]), list(sizes)

    def read_example(index: int) -> tuple[np.ndarray, int]:
        video = index % len(paths)
        return reading.read_triplet(paths[video], sizes, clip, np.random.default_rng(index)), video

    # Twice the examples needed, so that prefetching continues to the last step, as in JAX.
    example_count = 2 * train["steps"] * train["batch_size"]
    batches = iter(create_loader(example_count, read_example, train["batch_size"]))
    train_step, start_time = cep.TorchTrainStep(weights, config, variant), time.time()
    with open(output_path, "w") as log:
        for step in range(1, train["steps"] + 1):
            batch = [array.to(DEVICE, non_blocking=True) for array in next(batches)]
            loss = train_step.apply_update(*batch)
            if step % train["log_every"] == 0:
                row = {"loss": float(loss), "time": time.time()}
                count = train["log_every"] * train["batch_size"]
                row["videos_per_second"] = count / (row["time"] - start_time)
                print(json.dumps(row), file=log)
                start_time = row["time"]


def run_embed(
    weights: str, config: Mapping[str, Any], sizes: reading.Sizes, output_path: str
) -> None:
    clip, paths = ClipConfig(**config["clip"]), list(sizes)
    read_clips = reading.read_uniform_clips
    videos = iter(create_loader(len(paths), lambda i: read_clips(paths[i], sizes, clip, 10), None))
    backbone = backbones.TorchBackbone(weights, config["encoder"], "inference")
    with torch.inference_mode():
        inputs = (clips.to(DEVICE, non_blocking=True) / 255 for clips in videos)
        rows = [backbone.compute_features(clips).mean(0) for clips in inputs]
    np.savez(output_path, paths=paths, embeddings=torch.stack(rows).cpu().numpy())


def create_loader(count: int, read_item: Callable, batch_size: int | None) -> data.DataLoader:
    return data.DataLoader(
        _FunctionDataset(count, read_item),
        batch_size,
        num_workers=harness.CORE_COUNT,
        pin_memory=DEVICE == "cuda",
        worker_init_fn=lambda _: cv2.setNumThreads(1),
        multiprocessing_context="fork",
    )


if __name__ == "__main__":
    name, arguments = pickle.loads(Path(sys.argv[1]).read_bytes())
    globals()[name](**arguments)
