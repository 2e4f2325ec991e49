"""Measures the recognition of copies: what it flags, what it misses, and how its cost grows.

python -m benchmarks.copies VIDEOS... [--sample=30] [--seed=0] [--counts 1000 10000]
"""

import argparse
import collections
import os
import tempfile
import time
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from data_pipelines import sources
from data_pipelines.identity import cache, copies, fingerprint
from data_pipelines.videos import Video

_MAX_SECONDS = 20


class Variant(NamedTuple):
    crf: int
    scale: float = 1
    frame_rate: int | None = None
    retained_fraction: float = 1


_VARIANTS = {
    "CRF 23": Variant(23),
    "CRF 30": Variant(30),
    "CRF 35": Variant(35),
    "Half size, CRF 23": Variant(23, scale=0.5),
    "15 frames a second, CRF 23": Variant(23, frame_rate=15),
    "Trimmed to 60%, CRF 23": Variant(23, retained_fraction=0.6),
    "Trimmed to 60%, CRF 30": Variant(30, retained_fraction=0.6),
}


def write_copy(video: Video, variant: Variant, file: Path, rng: np.random.Generator) -> Video:
    with video.open() as reader, av.open(str(file), "w") as container:
        rate = Fraction(variant.frame_rate or reader.frame_rate).limit_denominator(1001)
        total = round(reader.duration * rate) + 1
        count = min(round(total * variant.retained_fraction), int(_MAX_SECONDS * rate))
        times = (rng.integers(total - count + 1) + np.arange(count)) / float(rate)
        frames = reader.read_frames(np.minimum(times, reader.duration), None)
        stream = container.add_stream("libx264", rate, {"crf": str(variant.crf)})
        height, width = (2 * round(side * variant.scale / 2) for side in frames[0].shape[:2])
        stream.codec_context.height, stream.codec_context.width = height, width
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return Video(str(file), size=file.stat().st_size)


def report_data_set(path: str, sample_size: int, seed: int, directory: Path) -> None:
    start = time.perf_counter()
    videos = cache.identify_videos(sources.collect_videos(path))
    seconds = time.perf_counter() - start
    hours = sum(fingerprint.read_duration(v.fingerprint) for v in videos if v.fingerprint) / 3600
    size = sum(len(video.fingerprint or b"") for video in videos)
    print(f"\n{path}: {len(videos)} videos, {hours:.2f} h, {seconds:.1f} s, {size / 1e6:.2f} MB")
    groups = copies.group_copies(videos)
    for index, group in enumerate(groups):
        if index != group:
            print(f"  Flagged: {videos[group].name} and {videos[index].name}")
    rng = np.random.default_rng(seed)
    indices = rng.permutation(len(videos))[:sample_size].tolist()
    for title, variant in _VARIANTS.items():
        queries = [write_copy(videos[i], variant, directory / f"{i}.mp4", rng) for i in indices]
        matches = copies.find_copies(cache.identify_videos(queries), videos)
        counts = collections.Counter(groups[indices[i]] == groups[j] for i, j in matches.items())
        print(f"  {title}: {counts[True]} of {len(queries)} recognized, {counts[False]} mismatched")


def report_scaling(counts: Sequence[int]) -> None:
    """Times 10 s videos that share their background, which is the costly case."""
    rng = np.random.default_rng(0)
    background = rng.normal(0, 8, 40)

    def create_video() -> Video:
        samples = background + rng.normal(0, 0.3, (10 * fingerprint.SAMPLE_RATE, 40)).cumsum(0) / 3
        signature = fingerprint.Signature(samples, 10 - 1 / fingerprint.SAMPLE_RATE, 1 / 25)
        return Video("", fingerprint=fingerprint.encode_fingerprint(signature))

    for count in counts:
        videos = [create_video() for _ in range(count)]
        start = time.perf_counter()
        leak_count = len(copies.find_copies(videos[count // 10 :], videos[: count // 10]))
        middle = time.perf_counter()
        group_count = len(set(copies.group_copies(videos)))
        print(
            f"{count} videos: {leak_count} leaks in {middle - start:.2f} s,"
            f" {group_count} groups in {time.perf_counter() - middle:.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", metavar="VIDEOS")
    parser.add_argument("--sample", type=int, default=30, help="videos to copy from each data set")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--counts", type=int, nargs="*", default=[1000, 10_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CACHE_HOME"] = directory  # Nothing starts out fingerprinted.
        for path in options.data:
            report_data_set(path, options.sample, options.seed, Path(directory))
    report_scaling(options.counts)


if __name__ == "__main__":
    main()
