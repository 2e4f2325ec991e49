"""The functions that inspect a data set, and that store it for a config."""

from typing import IO, Any

from PIL import Image

from data_pipelines import file_io, inspection
from data_pipelines.errors import ArgumentError
from data_pipelines.sampling import StoreResolution
from data_pipelines.sources import PathLike, VideoInput, duplicates
from data_pipelines.store import layout, reading, writing
from data_pipelines.videos import list_recordings
from temporal_jax import tasks
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config.parsing import Overrides, override_config
from temporal_jax.config.presets import ConfigSource
from temporal_jax.config.schema import Config
from temporal_jax.storage import output_files


def inspect(
    data: VideoInput,
    *,
    splits: PathLike | None = None,
    split: int | None = None,
    config: ConfigSource = "cep",
    overrides: Overrides | None = None,
    sheet: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Counts and measures a data set's videos, and lists the unreadable ones and the copies.

    Args:
        data, splits, split, overrides: As for `pretrain`.
        config: Determines the duration of a training example.
        sheet: A PNG file for a contact sheet.
        overwrite: Replaces a `sheet` that another program wrote.

    Returns:
        The object that `inspect --json` prints.
    """
    parsed = ConfigArguments(data, splits, split, overrides).load_config(config)
    file = output_files.resolve_output_file(sheet, [".png"], "sheet") if sheet else None
    if file:
        output_files.check_replaceable(file, _is_contact_sheet, overwrite)
    dataset = parsed.open_dataset()
    result = inspection.inspect_dataset(dataset, _get_resolution(parsed))
    if file:
        from temporal_jax.reports import contact_sheet  # Matplotlib is slow to import.

        if image := contact_sheet.render_contact_sheet(dataset):
            output_files.create_parent_directory(file)
            file_io.write_bytes_atomically(file, image)
            result["sheet"] = str(file)
    return result


def prepare(
    data: VideoInput,
    *,
    out: PathLike,
    splits: PathLike | None = None,
    split: int | None = None,
    config: ConfigSource = "cep",
    overrides: Overrides | None = None,
    job: int = 0,
    jobs: int = 1,
) -> dict[str, Any]:
    """Writes a store, from which training reads faster than from video files, or resumes doing so.

    Args:
        data, splits, split, overrides: As for `pretrain`.
        out: The store's directory.
        config: The config with the highest resolution and frame rate that the store must serve.
        job, jobs: This call writes every `jobs`-th shard, starting at index `job`.

    Returns:
        The `shards_left` for other jobs. Once that is 0, also the store's `videos`, its `bytes`,
        and the reason for each `unreadable` video. The segments of a recording count as one video.
    """
    parsed = ConfigArguments(data, splits, split, overrides).load_config(config)
    root, section = file_io.resolve_path(out), parsed.data.make_paths_absolute()
    if section.has_path(root):
        raise ArgumentError("out", "out is the directory of the videos. Set it to a new directory.")
    dataset = parsed.open_dataset(remove_leaks=False)
    if dataset.resolution:
        raise ArgumentError(
            "data", f"{section.path!r} is a store. Set data to the original videos."
        )
    # Each job fingerprints only its own shards. Opening the store removes the other leaks.
    dataset, origin = (
        duplicates.remove_exact_leaks(dataset),
        (section.path, section.splits, section.split),
    )
    if shard_count := writing.write_store(
        dataset, root, _get_resolution(parsed), origin, job, jobs
    ):
        return {"shards_left": shard_count}
    videos = list_recordings(reading.open_store(root).videos)
    errors = {
        v.name: v.location.error for v in videos if isinstance(v.location, reading.StoreLocation)
    }
    unreadable = {name: error for name, error in errors.items() if error}
    shards = layout.read_store_metadata(root).list_shards()
    return {
        "shards_left": 0,
        "videos": len(videos) - len(unreadable),
        "bytes": sum(shard.get_records_path(root).stat().length for shard in shards),
        "unreadable": unreadable,
    }


def _get_resolution(config: Config) -> StoreResolution:
    # Without its data, a classification task needs no labels.
    return tasks.create_task(override_config(config, {"data.path": ""})).training_resolution


def _is_contact_sheet(stream: IO[bytes]) -> bool:
    return Image.open(stream).info.get("Software") == output_files.PRODUCER
