"""Checks that a data set of videos can be trained on, or scored."""

from collections.abc import Sequence

from data_pipelines import file_io
from data_pipelines.duration_sampling import DurationSampler
from data_pipelines.errors import UserError, VideoDecodeError
from data_pipelines.identity.copies import find_copies
from data_pipelines.identity.fingerprint import read_duration
from data_pipelines.sampling import StoreResolution
from data_pipelines.store import layout
from data_pipelines.timing import read_timing
from data_pipelines.videos import Video, VideoDataset, has_segments, list_recordings
from temporal_jax.config.schema import OBJECTS_PATH, Config, DataConfig
from temporal_jax.storage.model_state import ModelState
from temporal_jax.tasks.errors import PrepareRequest, StoreResolutionError

_MAX_NAMED_COPIES = 8


def check_dataset(config: Config, dataset: VideoDataset, required: StoreResolution) -> None:
    """Raises unless `dataset` has training videos and, if it is a store, `required`."""
    path = config.data.path
    if not dataset.train:
        raise UserError(
            f"All the videos in {path!r} are held out. Assign some other videos to training."
        )
    if dataset.resolution and not dataset.resolution.satisfies_resolution(required):
        problem = f"is too coarse: it has {dataset.resolution}, and this config needs {required}."
        if path == OBJECTS_PATH:
            raise UserError(f"A store in data {problem} Use the original videos.")
        store = layout.read_store_metadata(file_io.resolve_path(path))
        origin = store.data, store.splits, store.split, config.data.frame_rate
        raise StoreResolutionError(
            f"The store {path!r} {problem} Prepare another from {store.data!r} with this config.",
            PrepareRequest(*origin, config.clip, required.min_frames),
        )


def check_negatives(
    config: Config, videos: Sequence[Video], duration_sampler: DurationSampler | None
) -> None:
    """Raises unless `videos`, sampled by `duration_sampler` if given, have negatives."""
    path = config.data.path
    if duration_sampler and not duration_sampler.has_negatives:
        required_seconds = duration_sampler.window_seconds + 2 * duration_sampler.id_seconds
        count = len(list_recordings(videos))
        subject = "one training video" if count == 1 else f"{count} copies of one training video"
        try:
            read_timing(videos[0])
        except VideoDecodeError as error:
            raise UserError(f"{path!r} has {subject}, which is unreadable. {error}") from error
        raise UserError(
            f"{path!r} has {subject}, whose moments are all too close to be negatives. Training"
            f" needs a second video, or {required_seconds:.1f} s of"
            " one. Add videos, or shorten the clips with clip.frames or clip.fps."
        )
    if not duration_sampler and len(videos) < 2:
        raise UserError(
            f"{path!r} has one training video, but data.sampling={config.data.sampling!r} needs at"
            " least two. Add more, or set data.sampling to 'duration'."
        )
    if not duration_sampler and not has_segments(videos):
        _check_distinct(videos)


def check_fine_tuning_data(model: ModelState, scored: DataConfig) -> None:
    """Raises if `model` may have learned labels of `scored` that its history does not show."""
    if "finetune" not in model.config.methods:
        return
    trained, history = model.config.data, model.history
    if scored.split != trained.split:
        raise UserError(
            f"This network was fine-tuned on split {trained.split}, which has test videos of"
            f" split {scored.split}. Fine-tune once for each split."
        )
    if history.lacks_fine_tuning and not history.fine_tuning and trained.has_path(scored.path):
        raise UserError(
            f"{trained.path!r} has changed since this network was fine-tuned on it, and the run"
            " stored no fingerprints of its training videos. Score it on other videos."
        )


def _check_distinct(videos: Sequence[Video]) -> None:
    """Raises if every readable video is a copy of the longest."""
    readable = [video for video in videos if video.fingerprint]
    if len(readable) < 2:
        return
    longest = max(readable, key=lambda video: read_duration(video.fingerprint or b""))
    # The first two videos usually decide it.
    if all(len(find_copies(part, [longest])) == len(part) for part in (readable[:2], readable)):
        names = ", ".join(repr(video.path) for video in readable[:_MAX_NAMED_COPIES])
        raise UserError(
            f"All {len(readable)} training videos are copies of one video, but training needs"
            f" different ones. The duplicates include {names}."
        )
