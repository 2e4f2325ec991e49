"""A trained encoder with any classifier, and the function that opens one."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from data_pipelines import file_io, sources
from data_pipelines.errors import ArgumentError, UserError, VideoDecodeError
from data_pipelines.sampling import StoreResolution
from data_pipelines.sources import PathLike, VideoInput
from data_pipelines.videos import Video
from data_pipelines.windows import check_window
from temporal_jax import tasks
from temporal_jax.config.migration import read_stored_config, read_task_metadata
from temporal_jax.config.parsing import Overrides, override_config, replace_data
from temporal_jax.config.schema import Config
from temporal_jax.encoders import Encoder, FrameEncoder, Variables
from temporal_jax.evaluation.baselines import BaselineSource, open_baselines
from temporal_jax.evaluation.results import EvaluationResult
from temporal_jax.exports import safetensors_format
from temporal_jax.inference.batch_encoding import encode_frames
from temporal_jax.inference.embedding_file import EmbeddingSummary, write_embedding_file
from temporal_jax.inference.feature_extraction import (
    FeatureExtractor,
    Features,
    log_skipped_videos,
)
from temporal_jax.inference.segments import EmbeddingJob, Windows
from temporal_jax.pretrained import is_pretrained
from temporal_jax.runtime.distributed import initialize_runtime, run_on_primary_process
from temporal_jax.storage import output_files
from temporal_jax.storage.embedding_writer import is_embeddings_file
from temporal_jax.storage.model_overrides import check_override_keys, override_model
from temporal_jax.storage.model_state import ModelState, get_network_shapes
from temporal_jax.storage.published_model import read_published_model
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.storage.segment_table import SegmentRow, write_segment_table

OnError = Literal["raise", "skip"]


class Model(ModelState):
    """A trained encoder, with any classifier. `load`, `pretrain` and `finetune` return one.

    Attributes:
        config: The validated config, with an attribute for each shared section.
        step: The number of updates.
        variables: The encoder's Flax variables, `params` and `batch_stats`.
        classifier: After fine-tuning, the last layer's `kernel` and `bias`.
    """

    def encode(
        self, clips: ArrayLike, variables: Variables | None = None
    ) -> Float[Array, "batch features"]:
        """Encodes clips in inference mode. It works under `jax.jit`, `jax.grad` and `jax.vmap`.

        Args:
            clips: `[batch, time, height, width, 3]`, as uint8 or as floats from 0 to 1. They are
                not resized or resampled.
            variables: Replaces `self.variables`, as when differentiating with respect to them.

        Returns:
            float32 `[batch, features]`.

        Raises:
            UserError: `clips` has another shape or dtype.
        """
        clips = clips if isinstance(clips, jax.Array) else np.asarray(clips)
        is_pixels = clips.dtype == np.uint8 or jax.numpy.issubdtype(clips.dtype, np.floating)
        if clips.ndim != 5 or clips.shape[-1] != 3 or not is_pixels:
            raise ArgumentError(
                "clips",
                f"clips is {clips.dtype} of shape {clips.shape}. Expected [batch, time, height,"
                " width, 3], as uint8 or as floats from 0 to 1.",
            )
        return _encode_clips(self.config.encoder, variables or self.variables, clips)

    def embed(
        self, paths: VideoInput, fps: float | None = None, on_error: OnError = "raise"
    ) -> Float[np.ndarray, "videos features"]:
        """Returns one float32 embedding for each video, in the order of `list_videos(paths)`.

        Args:
            paths: Files, directories, list files and stores; uint8 RGB arrays `[frames, height,
                width, 3]` of any size; or a sequence or Grain data source of those.
            fps: The frame rate of arrays. The default is the config's `data.frame_rate`.
            on_error: With `skip`, an unreadable video gets a warning and a row of NaN.

        Raises:
            UserError: A path does not exist, or a video is unreadable.
        """
        _check_on_error(on_error)
        extractor = FeatureExtractor.from_config(self.config)
        features = extractor.extract_videos(self.resolve_videos(paths, fps), self.variables)
        return _fill_unreadable_rows(features, on_error)

    def embed_windows(
        self,
        paths: VideoInput,
        window: float,
        hop: float | None = None,
        fps: float | None = None,
        on_error: OnError = "raise",
    ) -> Windows:
        """Returns one embedding for each sliding window of each video.

        Args:
            paths, fps: As for `embed`.
            window: The duration of a window, in seconds.
            hop: The seconds between the starts of windows. The default is `window`.
            on_error: With `skip`, an unreadable video gets a warning and no rows.
        """
        _check_on_error(on_error)
        videos, extractor = (
            self.resolve_videos(paths, fps),
            FeatureExtractor.from_config(self.config),
        )
        job = EmbeddingJob(extractor, self.variables, videos, window, hop)
        *columns, chunk_errors = zip(*job.compute_chunks(0, None), strict=True)
        errors = {index: error for errors in chunk_errors for index, error in errors.items()}
        _handle_errors([errors[index] for index in sorted(errors)], on_error)
        is_readable = ~np.isin(np.concatenate(columns[0]), list(errors))
        indices, start, end, embeddings = (np.concatenate(c)[is_readable] for c in columns)
        return Windows(np.array([v.path for v in videos], str)[indices], embeddings, start, end)

    def write_embeddings(
        self,
        paths: VideoInput,
        *,
        out: PathLike,
        window: float | None = None,
        hop: float | None = None,
        fps: float | None = None,
        on_error: OnError = "raise",
        overwrite: bool = False,
    ) -> EmbeddingSummary:
        """Writes the result of `embed` or `embed_windows` to a file, as the `embed` command does.

        Memory does not grow with the number of rows, and repeating an interrupted call resumes it.

        Args:
            paths, window, hop, fps: As for `embed_windows`. Without `window`, a row is a video.
            out: An `.npz` file, which gets the columns `paths` and `embeddings`; for windows or
                segments, `start` and `end`; and for labeled segments, `labels`. Its scalars are
                `model`, `model_digest`, `model_config`, `root` and, for windows, `window` and
                `hop`.
            on_error: With `skip`, an unreadable video gets a warning and no rows.
            overwrite: Replaces a file that another program wrote.
        """
        _check_on_error(on_error)
        check_window(window, hop)
        file = output_files.resolve_output_file(out, [".npz"])
        output_files.check_replaceable(file, is_embeddings_file, overwrite)
        videos = self.resolve_videos(paths, fps)
        if not videos:
            raise ArgumentError("paths", "paths has no videos to embed.")
        output_files.create_parent_directory(file)
        summary = write_embedding_file(self, videos, file, window, hop, on_error == "skip")
        _handle_errors(summary.errors, on_error)
        return summary

    def predict(
        self, paths: VideoInput, fps: float | None = None, on_error: OnError = "raise"
    ) -> Float[np.ndarray, "videos classes"]:
        """Returns a fine-tuned network's probability of each of `classes`, for each video.

        Args:
            paths, fps, on_error: As for `embed`.
        """
        _check_on_error(on_error)
        task, videos = tasks.get_classification_task(self), self.resolve_videos(paths, fps)
        features = task.compute_probabilities(self, videos, "Predicting")
        return _fill_unreadable_rows(features, on_error)

    def predict_segments(
        self,
        paths: VideoInput,
        *,
        out: PathLike | None = None,
        smoothing: float = 1.0,
        fps: float | None = None,
        on_error: OnError = "raise",
        overwrite: bool = False,
    ) -> list[SegmentRow]:
        """Returns a fine-tuned network's timeline of each video, without any background class.

        Args:
            paths, fps: As for `embed`.
            out: A `.csv` file for the result, as a segment table.
            smoothing: Multiplies the penalty for a change of class. Higher values give fewer
                segments, and 0 gives each window its most probable class.
            on_error: With `skip`, an unreadable video gets a warning and no rows.
            overwrite: Replaces an existing `out`.

        Returns:
            The `path`, `start`, `end`, `label` and mean `probability` of each segment.
        """
        videos = self.resolve_videos(paths, fps)
        return self.compute_timelines(videos, out, smoothing, on_error, overwrite)[0]

    def compute_timelines(
        self,
        videos: Sequence[Video],
        out: PathLike | None,
        smoothing: float,
        on_error: OnError,
        overwrite: bool,
    ) -> tuple[list[SegmentRow], list[VideoDecodeError]]:
        """`predict_segments` for the result of `resolve_videos`. Also returns any errors."""
        _check_on_error(on_error)
        file = output_files.resolve_output_file(out, [".csv"]) if out else None
        rows, errors = tasks.get_classification_task(self).predict_segments(self, videos, smoothing)
        _handle_errors(errors, on_error)
        if file:
            run_on_primary_process(lambda: write_segment_table(file, rows, overwrite))
        return rows, errors

    def codes(self, frames: ArrayLike) -> Float[np.ndarray, "frames units"]:
        """Returns an autoencoder's code for each frame, with the invariant units first.

        Args:
            frames: uint8 grayscale or RGB frames of the config's `clip.size`.
        """
        frames, size = np.asarray(frames), (self.config.clip.size,) * 2
        if not isinstance(self.config.encoder, FrameEncoder):
            raise UserError("Only an autoencoder encodes single frames. Use `embed` on videos.")
        has_shape = frames.shape[1:] in (size, (*size, 1), (*size, 3)) and len(frames)
        if frames.dtype != np.uint8 or not has_shape:
            raise ArgumentError(
                "frames",
                f"frames is {frames.dtype} of shape {frames.shape}. Expected one or more grayscale"
                f" or RGB uint8 frames of {size[0]}x{size[1]} pixels.",
            )
        return encode_frames(self.config.encoder, self.variables, frames)

    def evaluate(
        self,
        data: VideoInput | None = None,
        splits: PathLike | None = None,
        split: int | None = None,
        max_unreadable: float | None = None,
        baselines: Sequence[BaselineSource] = (),
    ) -> dict[str, Any]:
        """Scores the frozen features, beside those of the run's initial weights and any baselines.

        Args:
            data: Labeled videos, as for `pretrain`. The default is the run's own data.
            splits: List files that assign splits and labels. On the run's own data, the default is
                the run's own.
            split: The index of UCF101's or HMDB51's official split. The default is the run's.
            max_unreadable: Replaces the run's `data.max_unreadable`.
            baselines: Other models, each as for `load`, or a pair of that and its `overrides`. They
                get this model's pooling, `clip.region`, split and probe.

        Returns:
            The object that `evaluate --json` prints.

        Raises:
            UserError: The data has too few labels, or one of the models was fine-tuned on it.
        """
        config = self.configure_data(data, splits, split, max_unreadable)
        return self.compute_evaluation(tasks.create_model_task(self, config), baselines).to_dict()

    def compute_evaluation(
        self, task: tasks.Task, baselines: Sequence[BaselineSource]
    ) -> EvaluationResult:
        """`evaluate` on the data of `task`, with the typed result that commands print."""
        return task.evaluate(self, open_baselines(baselines, task.config, load))

    def test(
        self,
        data: VideoInput | None = None,
        splits: PathLike | None = None,
        split: int | None = None,
        max_unreadable: float | None = None,
    ) -> dict[str, Any]:
        """Scores a fine-tuned network's predictions.

        Args:
            data, splits, split, max_unreadable: As for `evaluate`.

        Returns:
            The object that `finetune --json` prints.
        """
        config = self.configure_data(data, splits, split, max_unreadable)
        return tasks.get_classification_task(self, config).evaluate_classifier(self).to_dict()

    def configure_data(
        self,
        data: VideoInput | None = None,
        splits: PathLike | None = None,
        split: int | None = None,
        max_unreadable: float | None = None,
    ) -> Config:
        """Returns the config with the data arguments of `evaluate`."""
        overrides = {} if max_unreadable is None else {"data.max_unreadable": max_unreadable}
        return override_config(replace_data(self.config, data, splits, split), overrides)

    def resolve_videos(self, paths: VideoInput, fps: float | None = None) -> list[Video]:
        """Lists the videos that `embed` reads. `embed` and `predict` also accept the result."""
        if isinstance(paths, list) and all(isinstance(item, Video) for item in paths):
            return paths
        resolution = StoreResolution.from_clip(self.config.clip, 1)
        return sources.collect_videos(paths, self.config.data.frame_rate, resolution, fps)


def load(run: PathLike | Model, overrides: Overrides | None = None) -> Model:
    """Opens a trained model. It never imports or executes code that the files name.

    Args:
        run: A run directory, whose newest checkpoint is read; a safetensors export; a pretrained
            model, as `hf://OWNER/NAME[@REVISION]` or a local directory; or a `Model`.
        overrides: Other values of `clip.frames`, `clip.size`, `clip.fps`, `clip.sampling`,
            `clip.crop`, `clip.region`, `encoder.pooling` or `encoder.dtype`. Another pooling
            removes any classifier.

    Raises:
        UserError: `run` is none of those, is corrupt, or has a backbone that is not registered.
    """
    check_override_keys(overrides)  # Before any download.
    return override_model(run if isinstance(run, Model) else _read_model(run), overrides)


def _read_model(run: PathLike) -> Model:
    if not sources.is_path(run):
        raise ArgumentError(
            "run", f"run has type {type(run).__name__}. Expected a path or a Model."
        )
    initialize_runtime()
    if is_pretrained(run):
        return Model(**vars(read_published_model(run)))
    directory = RunDirectory(run)
    if (step := directory.find_latest_step()) is not None:
        return _read_checkpoint(directory, step)
    if file := safetensors_format.find_export(run):
        state = safetensors_format.read_export(file)
        return dataclasses.replace(Model(**vars(state)), path=file_io.get_absolute_path(run))
    cause = "has no checkpoint" if directory.path.exists() else "does not exist"
    raise UserError(f"{directory.name!r} {cause}. Expected a run, an export or hf://OWNER/NAME.")


def load_trained(directory: RunDirectory, config: Config) -> Model:
    """`load` for a run that `config` has just trained. The model keeps any `data_objects`."""
    model = load(directory.path)
    config = dataclasses.replace(model.config, data_objects=config.data_objects)
    return dataclasses.replace(model, config=config)


def _read_checkpoint(directory: RunDirectory, step: int) -> Model:
    metadata = directory.checkpoints.read_metadata(step)
    config, task_metadata = read_stored_config(metadata.config), read_task_metadata(metadata.config)
    shapes = get_network_shapes(config, len(task_metadata.classes))
    networks = directory.checkpoints.restore_networks(step, shapes, metadata.checksums)
    stored = directory.read_training_videos()
    task = tasks.create_task(config, task_metadata)
    return Model(
        config,
        step,
        networks["encoder"],
        networks.get("classifier", {}).get("params", {}),
        task_metadata,
        lambda: stored.history if stored else task.recover_history(metadata.data_fingerprint),
        file_io.get_absolute_path(directory.name),
        directory.read_initial_variables,
    )


@functools.partial(jax.jit, static_argnums=0)
def _encode_clips(encoder: Encoder, variables: Mapping[str, Any], clips: jax.Array) -> jax.Array:
    return encoder.apply(variables, clips).pooled


def _check_on_error(on_error: str) -> None:
    if on_error not in ("raise", "skip"):
        raise ArgumentError("on_error", f"on_error={on_error!r}. Expected 'raise' or 'skip'.")


def _handle_errors(errors: Sequence[VideoDecodeError], on_error: OnError) -> None:
    if errors and on_error == "raise":
        raise errors[0]
    log_skipped_videos(errors)


def _fill_unreadable_rows(features: Features, on_error: OnError) -> np.ndarray:
    (values,), is_readable, errors = features
    _handle_errors(errors, on_error)
    if not errors:
        return values
    rows = np.full((len(is_readable), values.shape[1]), np.nan, np.float32)
    rows[is_readable] = values
    return rows
