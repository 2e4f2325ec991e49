"""Python API workloads and data set helpers, for the rows that read videos."""

import concurrent.futures
import dataclasses
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import av
import cv2
import jax
import numpy as np

import temporal_jax
from benchmarks.harness import Timing, Workload, get_peak_rss
from data_pipelines import sampling, sources, synthetic
from data_pipelines.sampling import ClipConfig
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.encoders import VideoEncoder
from temporal_jax.evaluation import splits
from temporal_jax.model import Model
from temporal_jax.runtime import jaxpr_analysis


def generate_videos(directory: Path, count_per_class: int) -> None:
    """Writes videos of Kinetics' size and length. They are smoother, so they decode faster."""

    def write_video(index: int) -> None:
        motion = list(synthetic.MOTIONS)[index % len(synthetic.MOTIONS)]
        frames = synthetic.render_motion(motion, np.random.default_rng(index))
        (directory / motion).mkdir(parents=True, exist_ok=True)
        resized = np.stack([cv2.resize(frame, (340, 256)) for frame in frames] * 4)
        synthetic.write_video(directory / motion / f"{index}.mp4", resized, 25)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(write_video, range(count_per_class * len(synthetic.MOTIONS))))


def read_decoded_sizes(directory: Path, clip: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """Returns the width and height at which the loader decodes each video."""
    sizes = {}
    for video in sources.collect_videos(directory):
        with video.open() as reader:
            height, width, _ = reader.read_frames(np.zeros(1), ClipConfig(**clip).short_side)[
                0
            ].shape
            sizes[video.path] = width, height
    return sizes


def count_work(run: Path, directory: Path) -> dict[str, int]:
    """Counts the encoder's multiply-adds per clip, and the videos in each evaluation split."""
    model = temporal_jax.load(run)
    clip = np.zeros((1, *model.config.clip.shape), np.float32)
    graph = jax.make_jaxpr(model.config.encoder.apply)(model.variables, clip)
    train, test, *_ = splits.select_evaluation_split(sources.open_dataset(directory))
    return {
        "clip": jaxpr_analysis.count_multiply_adds(graph),
        "train": len(train),
        "test": len(test),
    }


def export_random_model(preset: str, dtype: str, out: Path) -> None:
    model = Model(parse_config(load_config(preset).values, {"encoder.dtype": dtype}), 0, {})
    variables = model.create_initial_variables()
    temporal_jax.export(dataclasses.replace(model, variables=variables), out=out)


def time_window_embedding(run: Path, warmup_path: Path, path: Path, **options: Any) -> Timing:
    """Times `load` and `embed_windows` on `path`, after a call that imports and compiles."""
    temporal_jax.load(run).embed_windows(warmup_path, **options)
    start = time.perf_counter()
    windows = temporal_jax.load(run).embed_windows(path, **options)
    return Timing([time.perf_counter() - start], get_peak_rss(), [windows._asdict()])


def describe_published_model(reference: str, directory: Path, video_count: int) -> dict[str, Any]:
    """Downloads a model. Returns its preprocessing, and the frames that `embed` reads."""
    model, frame_indices = temporal_jax.load(reference), {}
    clip, encoder = model.config.clip, model.config.encoder
    assert isinstance(encoder, VideoEncoder)
    for video in sources.collect_videos(directory)[:video_count]:
        with av.open(video.path) as container:
            stream = container.streams.video[0]
            frame_count, rate = stream.frames, float(stream.average_rate or 0)
        count, sample_rate = sampling.compute_sample_grid((frame_count - 1) / rate, clip, 1)
        times = sampling.get_uniform_clip_indices(count, clip, 1)[0] / sample_rate
        frame_indices[video.path] = (times * rate + 0.5 + 1e-6).astype(int)
    return {
        "reference": model.path,
        "clip_shape": clip.shape,
        "pixel_mean": encoder.pixel_mean,
        "pixel_std": encoder.pixel_std,
        "frame_indices": frame_indices,
    }


def time_embedding(run: str, overrides: Mapping[str, Any], paths: Sequence[str]) -> Timing:
    """Times `embed` on `paths`, after a call on the first that imports and compiles."""
    model = temporal_jax.load(run, overrides)
    model.embed(paths[:1])
    start, cpu_start = time.perf_counter(), time.process_time()
    outputs = [{"embeddings": model.embed(paths)}]
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return Timing([seconds], get_peak_rss(), outputs, cpu_seconds=cpu_seconds)


def create_embed_workload(run: Path, data: Path, output_path: Path) -> Workload:
    return Workload(lambda: temporal_jax.load(run).embed(data))


def create_evaluate_workload(run: Path, data: Path, output_path: Path) -> Workload:
    return Workload(lambda: temporal_jax.load(run).evaluate(data))


def create_finetune_workload(run: Path, data: Path, output_path: Path, **options: Any) -> Workload:
    options |= {"data": data, "config": "finetune_small"}
    return Workload(lambda: temporal_jax.finetune(run, workdir=_clear_dir(output_path), **options))


def create_prepare_workload(run: Path, data: Path, output_path: Path, **options: Any) -> Workload:
    return Workload(lambda: temporal_jax.prepare(data, out=_clear_dir(output_path), **options))


def _clear_dir(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    return directory
