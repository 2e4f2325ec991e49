"""The arguments that several commands share."""

import argparse
import shlex
from typing import Any

from data_pipelines.errors import UserError

MODEL_HELP = "the --workdir of a run, an export, hf://OWNER/NAME or a directory of such a model"
DATA_HELP = "a directory of videos, a list file, a prepared store or a TFDS data set"
CONFIG_METAVAR = "PRESET|FILE.py"


def add_training_arguments(parser: argparse.ArgumentParser, workdir_metavar: str) -> None:
    parser.add_argument("--config", required=True, metavar=CONFIG_METAVAR, help="what to train")
    parser.add_argument("--data", metavar="PATH", help=f"{DATA_HELP}; or COIL-20")
    parser.add_argument(
        "--workdir", required=True, metavar=workdir_metavar, help="the output directory"
    )
    add_split_arguments(parser)
    enable_overrides(parser)


def enable_overrides(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(overrides={}, override_prefixes=("",))
    parser.epilog = (
        "Override any value with --config.KEY=VALUE. `temporal-jax presets NAME` lists the keys."
    )


def enable_model_overrides(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(overrides={}, override_prefixes=("clip.", "encoder."))
    parser.epilog = (
        "Change the model's clip.frames, clip.size, clip.fps, clip.sampling, clip.crop,"
        " clip.region, encoder.pooling or encoder.dtype with --config.KEY=VALUE."
    )


def add_split_arguments(parser: argparse.ArgumentParser) -> None:
    description = "a list file, or a directory of them, that assigns splits and labels"
    parser.add_argument("--splits", metavar="PATH", help=description)
    parser.add_argument("--split", type=int, metavar="N", help="UCF101's or HMDB51's split index")


def add_overwrite_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a file that another program wrote"
    )


def add_json_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def get_config_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the fields of `ConfigArguments`."""
    return {name: getattr(arguments, name) for name in ("data", "splits", "split", "overrides")}


def quote_run(workdir: str) -> str:
    """Returns the arguments with which a later command opens `workdir`."""
    from temporal_jax.config import plugins

    return shlex.join([workdir, *(f"--plugin={file}" for file in plugins.backbone_files)])


def check_all_readable(unreadable_count: int, video_count: int) -> None:
    """Fails a command that has written the rows of the readable videos."""
    if unreadable_count:
        raise UserError(
            f"{unreadable_count} of {video_count} videos are unreadable and have no row."
            " Replace or remove them."
        )
