"""The demo: a short pretraining run, its evaluation, and a timeline of some recordings."""

import contextlib
import logging
from pathlib import Path

from data_pipelines import synthetic
from data_pipelines.errors import VideoDecodeError
from data_pipelines.segments import read_duration
from data_pipelines.sources import PathLike, VideoInput
from data_pipelines.videos import list_recordings, sample_evenly
from temporal_jax.api import exploration, workflows
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config.parsing import Overrides
from temporal_jax.config.presets import load_config
from temporal_jax.evaluation.results import (
    ClassifierResult,
    ClipRetrievalResult,
    FrozenFeatureResult,
)
from temporal_jax.model import load
from temporal_jax.runtime.distributed import initialize_runtime
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.tasks.video import VideoTask
from temporal_jax.training.trainer import Trainer

_MAX_EXPLORED_VIDEOS = 30
_MAX_EXPLORED_SECONDS = 3600
_log = logging.getLogger(__name__)


def run_demo(
    data: PathLike | None, workdir: PathLike | None, overrides: Overrides
) -> tuple[Path, VideoTask, FrozenFeatureResult | ClipRetrievalResult]:
    """Trains `auto` on `data`, or on generated videos, and returns the run directory too."""
    initialize_runtime()
    if data is None:
        workdir = Path(workdir or "runs/demo").expanduser()
        data = workdir / "videos"
        _log.info("Generating labeled videos in %s.", data)
        synthetic.write_dataset(data, distractor_count=2)
    arguments, values = ConfigArguments(data, overrides=overrides), load_config("auto").values
    first_task = VideoTask(arguments.parse_values(values))
    # Each data set gets its own run, which a second call resumes.
    workdir = Path(workdir or f"runs/demo-{first_task.compute_fingerprint().digest[:8]}")
    directory = RunDirectory(workdir)
    config = arguments.parse_values(values, directory.find_resumable_config() or first_task.config)
    task = VideoTask(config, first_task.dataset)
    Trainer(task, directory).train()
    _log.info("Evaluating.")
    return workdir, task, task.evaluate_or_retrieve(load(workdir))


def run_timeline_demo(workdir: Path) -> tuple[ClassifierResult, str]:
    """Fits a frozen classifier to generated recordings. Returns a page of its timeline too."""
    recordings = workdir / "recordings"
    _log.info("Generating recordings in %s.", recordings)
    synthetic.write_recordings(recordings, train=3, test=1, event_count=18)
    arguments = ConfigArguments(recordings / "labels.csv").add_finetuning(True, "pause")
    model, result = workflows.run_finetuning(workdir, None, arguments, workdir / "classifier")
    timeline = workdir / "timeline.csv"
    model.predict_segments(recordings / "test", out=timeline, overwrite=True)
    return result, _explore_videos(workdir, recordings / "test", timeline)


def explore_sample(workdir: Path, task: VideoTask) -> str:
    """Returns the path of a page on at most an hour of the task's videos."""
    recordings = list_recordings(task.dataset.videos)
    sample, parts = sample_evenly(recordings, _MAX_EXPLORED_VIDEOS), []
    max_seconds = _MAX_EXPLORED_SECONDS / len(sample)
    for video in sample:
        with contextlib.suppress(VideoDecodeError):
            is_long = read_duration(video) > max_seconds
            parts.append(video._replace(segment=(0.0, max_seconds) if is_long else None))
    return _explore_videos(workdir, parts, None)


def _explore_videos(workdir: Path, videos: VideoInput, labels: Path | None) -> str:
    embeddings = workdir / "windows.npz"
    load(workdir).write_embeddings(videos, out=embeddings, window=2, hop=1, on_error="skip")
    return exploration.explore(embeddings, out=workdir / "explorer", labels=labels)
