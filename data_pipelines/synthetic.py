"""A small labeled set of real video files, for the demo and for tests.

A video's class is the motion of its objects. Their shape, color, size, position and speed, and the
background, are random, so no single frame reveals the class.
"""

import concurrent.futures
from collections.abc import Callable
from pathlib import Path

import av
import cv2
import numpy as np
from jaxtyping import UInt8

_SIZE = 64
_FPS = 12
_FRAME_COUNT = 64
_SUBPIXEL_BITS = 4

# From the phase, in turns, to (x, y, angle, scale). Offsets are in units of the object's amplitude.
MOTIONS: dict[str, Callable[[float], tuple[float, float, float, float]]] = {
    "bounce": lambda turns: (0, _compute_sine(turns), 0, 1),
    "sway": lambda turns: (_compute_sine(turns), 0, 0, 1),
    "orbit": lambda turns: (_compute_sine(turns), _compute_sine(turns + 0.25), 0, 1),
    "spin": lambda turns: (0, 0, np.pi * turns, 1),
    "pulse": lambda turns: (0, 0, 0, 1 + 0.5 * _compute_sine(turns)),
    "fall": lambda turns: (0, 3 * (turns % 1) - 1.5, 0, 1),
}


def write_dataset(
    directory: Path, train: int = 40, test: int = 20, seed: int = 0, distractor_count: int = 0
) -> None:
    """Writes `train/CLASS/` and `test/CLASS/` with that many videos each, unless they exist."""

    def write_if_missing(split: int, label: int, index: int) -> None:
        motion = list(MOTIONS)[label]
        path = directory / ("train", "test")[split] / motion / f"{motion}_{index:03}.mp4"
        if not path.exists():
            rng = np.random.default_rng([seed, split, label, index])
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_name(f".{path.name}")
            write_video(partial, render_motion(motion, rng, distractor_count), _FPS)
            partial.replace(path)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        futures = [
            pool.submit(write_if_missing, split, label, index)
            for split, count in enumerate((train, test))
            for label in range(len(MOTIONS))
            for index in range(count)
        ]
    for future in futures:
        future.result()


def write_recordings(
    directory: Path, train: int = 8, test: int = 2, event_count: int = 30, seed: int = 0
) -> None:
    """Writes recordings in `train/` and `test/`, and their events in `labels.csv`, if absent.

    Each recording has `event_count` motions in random order, each followed by a still pause.
    """

    def write_recording(split: int, index: int) -> list[str]:
        name = f"{('train', 'test')[split]}/recording_{index}.mp4"
        rng, path = np.random.default_rng([seed, split, index]), directory / name
        motions = rng.permutation(np.resize(list(MOTIONS), event_count))
        lengths = rng.integers(3 * _FPS, _FRAME_COUNT, event_count, endpoint=True)
        totals = lengths + rng.integers(_FPS, 3 * _FPS, event_count)
        if not path.exists():
            events = zip(motions, lengths, totals, strict=True)
            parts = [render_motion(m, rng)[np.minimum(np.arange(n), k - 1)] for m, k, n in events]
            path.parent.mkdir(parents=True, exist_ok=True)
            write_video(partial := path.with_name(f".{path.name}"), np.concatenate(parts), _FPS)
            partial.replace(path)
        rows = zip(totals.cumsum() - totals, lengths, motions, strict=True)
        return [f"{name},{start / _FPS:.3f},{(start + n) / _FPS:.3f},{m}\n" for start, n, m in rows]

    recordings = [(0, index) for index in range(train)] + [(1, index) for index in range(test)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        tables = list(pool.map(lambda arguments: write_recording(*arguments), recordings))
    if not (table := directory / "labels.csv").exists():
        table.write_text("path,start,end,label\n" + "".join(map("".join, tables)))


def render_motion(
    motion: str, rng: np.random.Generator, distractor_count: int = 0
) -> UInt8[np.ndarray, "frames size size 3"]:
    """Draws two polygons with `motion`, over any distractors and a static random background.

    Each distractor is a polygon with another motion of its own.
    """
    noise = rng.integers(0, 256, (6, 6, 3), np.uint8)
    background = cv2.resize(noise, (_SIZE, _SIZE), interpolation=cv2.INTER_CUBIC)
    frames = np.repeat(background[None], _FRAME_COUNT, 0)
    others = [name for name in MOTIONS if name != motion]
    for name in [*rng.choice(others, distractor_count, replace=False), motion, motion]:
        corner_count = int(rng.integers(3, 6))
        outline = rng.uniform(6, 12) * np.exp(2j * np.pi * (np.arange(corner_count) / corner_count))
        outline = (outline.real + 0.6j * outline.imag) * np.exp(2j * np.pi * rng.random())
        center = complex(*rng.uniform(0.25, 0.75, 2) * _SIZE)
        color = rng.integers(0, 256, 3).tolist()
        amplitude, phase, turns_per_second = rng.uniform(4, 9), rng.random(), rng.uniform(0.5, 1.0)
        for index, frame in enumerate(frames):
            x, y, angle, scale = MOTIONS[name](phase + turns_per_second * index / _FPS)
            points = center + amplitude * complex(x, y) + scale * np.exp(1j * angle) * outline
            fixed = np.stack([points.real, points.imag], 1) * 2**_SUBPIXEL_BITS
            cv2.fillPoly(frame, [fixed.astype(np.int32)], color, cv2.LINE_AA, _SUBPIXEL_BITS)
    return frames


def write_video(path: Path, frames: UInt8[np.ndarray, "frames height width 3"], fps: int) -> None:
    """Encodes RGB frames as H.264."""
    with av.open(str(path.absolute()), "w") as container:
        options = {"crf": "18", "preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", fps, options)
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def _compute_sine(turns: float) -> float:
    return float(np.sin(2 * np.pi * turns))
