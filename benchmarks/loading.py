"""Times the data pipeline beside decord, and checks that it scales. Linux only.

    python -m benchmarks.loading speed --data=VIDEOS --workdir=DIR
    python -m benchmarks.loading long --video=CLIP.mp4 --workdir=DIR [--run=RUN]
    python -m benchmarks.loading many --video=CLIP.mp4 --workdir=DIR

`speed` runs on one core. `long` repeats a clip for an hour. `many` lists 250,000 links to one.
"""

import argparse
import contextlib
import dataclasses
import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import av
import cv2
import numpy as np

import temporal_jax
from benchmarks import api_calls
from benchmarks.pytorch import reading
from data_pipelines import loader, sampling, sources
from data_pipelines.clip_reader import ClipReader
from data_pipelines.sampling import ClipConfig, StoreResolution
from data_pipelines.videos import Video
from data_pipelines.views import Adjacent

_CLIP = ClipConfig(frames=16, size=224, fps=6, min_crop_area=0.35, random_crop=True)
_BATCH_SIZE, _ROUND_COUNT, _SECONDS_PER_ROUND = 4, 5, 2.5
_COMMAND = str(Path(sys.executable).with_name("temporal-jax"))


def read_with_loader(videos: Sequence[Video], clip: ClipConfig = _CLIP) -> Iterator[np.ndarray]:
    """The pipeline that training uses, without its cache."""
    with contextlib.closing(
        loader.stream_batches(videos, ClipReader(clip, [Adjacent(3)]), _BATCH_SIZE, 0)
    ) as stream:
        yield from (batch.clips for batch in stream)


def read_with_decord(sizes: reading.Sizes) -> Iterator[np.ndarray]:
    """The same frames and crops, with no loader around them."""
    rng, paths = np.random.default_rng(0), itertools.cycle(sizes)
    while True:
        yield np.stack(
            [reading.read_triplet(next(paths), sizes, _CLIP, rng) for _ in range(_BATCH_SIZE)]
        )


def measure_triplets_per_second(batches: Iterator[np.ndarray]) -> float:
    next(batches)
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < _SECONDS_PER_ROUND:
        count += len(next(batches))
    return count / (time.perf_counter() - start)


def compute_psnr(original: Video, stored: Video) -> float:
    with original.open() as before, stored.open() as after:
        count, rate = StoreResolution.from_clip(_CLIP, 3).compute_sample_grid(before.duration)
        times = np.arange(min(count, 100)) / rate
        a, b = (
            np.array(f.read_frames(times, _CLIP.short_side), np.float32) for f in (before, after)
        )
    b = np.array([cv2.resize(frame, a.shape[2:0:-1]) for frame in b])  # The store has even sides.
    return float(10 * np.log10(255**2 / np.square(a - b).mean()))


def measure_speed(options: argparse.Namespace) -> None:
    start = time.perf_counter()
    size = temporal_jax.prepare(options.data, out=options.workdir / "store")["bytes"]
    print(f"prepare: {time.perf_counter() - start:.1f} s")
    files, stored = (
        sources.collect_videos(path) for path in (options.data, options.workdir / "store")
    )
    sizes = api_calls.read_decoded_sizes(options.data, dataclasses.asdict(_CLIP))
    scores = list(map(compute_psnr, files, stored))
    print(
        f"store: {size / sum(video.size for video in files):.2f} times the originals' size;",
        end=" ",
    )
    print(f"PSNR {statistics.mean(scores):.1f} dB, at worst {min(scores):.1f}")
    core = {max(os.sched_getaffinity(0))}
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), core)
    cv2.setNumThreads(1)
    streams: dict[str, Callable[[], Iterator[np.ndarray]]] = {
        "decord, files": lambda: read_with_decord(sizes),
        "temporal-jax, files": lambda: read_with_loader(files),
        "temporal-jax, store": lambda: read_with_loader(stored),
    }
    rounds = np.array(
        [
            [measure_triplets_per_second(stream()) for stream in streams.values()]
            for _ in range(_ROUND_COUNT)
        ]
    )
    for name, rates, ratios in zip(streams, rounds.T, (rounds / rounds[:, :1]).T, strict=True):
        print(
            f"{name:22}{np.median(rates):6.1f} triplets/s ({rates.min():.1f}-{rates.max():.1f}),"
            f" {np.median(ratios):.2f} times decord"
        )


def _repeat_video(source: str, target: Path, seconds: int) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with av.open(source) as old, av.open(str(target), "w") as new:
        template = old.streams.video[0]
        stream, period = new.add_stream_from_template(template), template.duration or 0
        for repetition in range(max(1, round(seconds / float(period * (template.time_base or 1))))):
            old.seek(0)
            for packet in old.demux(template):
                if packet.pts is not None and packet.dts is not None:
                    packet.pts, packet.dts = (
                        packet.pts + repetition * period,
                        packet.dts + repetition * period,
                    )
                    packet.stream = stream
                    new.mux(packet)


def measure_long_video(options: argparse.Namespace) -> None:
    for seconds in (10, 3600):
        directory = options.workdir / str(seconds)
        if not directory.exists():
            _repeat_video(options.video, directory / "file" / "a.mp4", seconds)
        start = time.perf_counter()
        temporal_jax.prepare(directory / "file", out=directory / "store")
        print(f"{seconds} s: prepare took {time.perf_counter() - start:.0f} s", flush=True)
        for kind in ("file", "store"):
            _measure_peak_memory(
                [sys.executable, "-m", __spec__.name, "end", f"--workdir={directory / kind}"]
            )
        if options.run:
            _measure_peak_memory(
                [
                    _COMMAND,
                    "embed",
                    options.run,
                    str(directory / "file"),
                    f"--out={directory}/e.npz",
                ]
            )


def measure_last_triplet(options: argparse.Namespace) -> None:
    """Times the last triplet of a video, from opening it to the crops."""
    (video,), times = sources.collect_videos(options.workdir), []
    for _ in range(15):
        start = time.perf_counter()
        with video.open() as reader:
            frames = reader.stream(reader.duration - np.arange(48)[::-1] / 6, _CLIP.short_side)
            sampling.crop_and_resize(frames, range(3), _CLIP)
        times.append(time.perf_counter() - start)
    print(f"  the last triplet of the {options.workdir.name}: {1000 * np.median(times):.0f} ms")


def _measure_peak_memory(command: Sequence[str]) -> None:
    """Runs a command, and prints the last peak of its memory that was seen."""
    peak = "?"
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            peak = _read_megabytes("VmHWM", process.pid) or peak
            time.sleep(0.05)
    print(f"    peak memory {peak} MB", flush=True)
    if process.returncode:
        sys.exit(process.returncode)


def _read_megabytes(field: str, pid: int) -> str | None:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((str(int(line.split()[1]) // 1024) for line in lines if field in line), None)


def measure_many_videos(options: argparse.Namespace) -> None:
    file = options.workdir / "list.txt"
    if not file.exists():
        names = [f"class {i % 400}/video {i}.mp4" for i in range(250_000)]
        for name in names:
            (options.workdir / name).parent.mkdir(parents=True, exist_ok=True)
            (options.workdir / name).symlink_to(os.path.abspath(options.video))
        file.write_text("".join(f"{name} {i % 400}\n" for i, name in enumerate(names)))
    for flag, arguments in (("--splits", (options.workdir, file)), ("--data", (file,))):
        start = time.perf_counter()
        batches = read_with_loader(sources.open_dataset(*arguments).train, ClipConfig(8, 48, 6))
        next(batches)
        print(f"With the list as {flag}, the first batch took {time.perf_counter() - start:.1f} s.")
    for count, _ in zip(range(_BATCH_SIZE, 20_001, _BATCH_SIZE), batches, strict=False):
        if count % 2000 == 0:
            memory, files = _read_megabytes("VmRSS", os.getpid()), len(os.listdir("/proc/self/fd"))
            print(f"{count} triplets: {memory} MB, {files} open files", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {
        "speed": measure_speed,
        "long": measure_long_video,
        "end": measure_last_triplet,
        "many": measure_many_videos,
    }
    parser.add_argument("command", choices=commands)
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--data")
    parser.add_argument("--video")
    parser.add_argument("--run", help="also measure `embed` with this run")
    options = parser.parse_args()
    commands[options.command](options)


if __name__ == "__main__":
    main()
