"""Embeddings files with known structure, and small recordings."""

import csv
from pathlib import Path

import numpy as np

from data_pipelines import synthetic

PROTOTYPES = 3 + np.eye(8, dtype=np.float32)


def write_windows(file, states, window=2.0, hop=1.0, is_earlier_format=False, **extra):
    """`states` has a digit for each window of each path. Equal digits give similar embeddings."""
    digits = np.array([int(digit) for text in states.values() for digit in text])
    start = np.concatenate([hop * np.arange(len(text)) for text in states.values()])
    noise = np.random.default_rng(0).normal(0, 0.05, (len(digits), 8)).astype(np.float32)
    arrays = {
        "paths": np.repeat(list(map(str, states)), list(map(len, states.values()))),
        "embeddings": PROTOTYPES[digits] + noise,
        "start": start,
        "end": start + window,
    }
    if not is_earlier_format:
        root = str(Path.cwd())
        arrays |= {"model": "", "model_digest": "", "root": root, "window": window, "hop": hop}
    np.savez(file, **arrays | extra)
    return file


def write_whole_videos(file, states):
    np.savez(file, paths=list(states), embeddings=PROTOTYPES[list(states.values())])
    return file


def create_ramp(seconds, fps=10):
    """Returns frames whose brightness is 10 times their time in seconds."""
    levels = (np.arange(seconds * fps) * 10 // fps).astype(np.uint8)
    return np.broadcast_to(levels[:, None, None, None], (len(levels), 24, 32, 3)).copy()


def write_recording(path, seconds=12):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    synthetic.write_video(Path(path), create_ramp(seconds), 10)


def read_table(file):
    with open(file, newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))
