"""Adds flags and commands to the library's messages, which name only Python parameters."""

import argparse
import logging
import shlex
from typing import Any

from data_pipelines.errors import ArgumentError

_DEFAULT_FRAME_RATE = 25.0
# By the name of the error's class, because importing those modules is slow.
_HINTS = {
    "UnknownKeyError": "`temporal-jax presets NAME` lists the keys.",
    "UnknownBackboneError": "To load a file, pass --plugin=FILE.py.",
}


class HintFormatter(logging.Formatter):
    """Appends the `prepare` command to a record that has a `prepare_request`."""

    def format(self, record: logging.LogRecord) -> str:
        return super().format(record) + _format_prepare_hint(record)


def describe_error(error: Exception, parser: argparse.ArgumentParser | None) -> str:
    """Returns the message of `error`, with the flag or command of `parser` that resolves it."""
    hint = _HINTS.get(type(error).__name__, "")
    if (
        isinstance(error, ArgumentError)
        and parser
        and (flag := _find_flag(error.parameter, parser))
    ):
        hint = f"({flag})"
    return f"{error} {hint}".rstrip() + _format_prepare_hint(error)


def _find_flag(parameter: str, parser: argparse.ArgumentParser) -> str | None:
    section, _, name = parameter.rpartition(".")
    if section and parameter.startswith(parser.get_default("override_prefixes") or ()):
        return f"--config.{parameter}"
    flag = f"--{name.replace('_', '-')}"
    return flag if flag in parser._option_string_actions else None


def _format_prepare_hint(source: Any) -> str:
    if (request := getattr(source, "prepare_request", None)) is None:
        return ""
    clip, frame_count = request.clip, request.min_frame_count
    # Any preset serves whose training examples have as many frames.
    preset, clip_count = ("finetune_small", 1) if frame_count == clip.frames else ("cep", 3)
    overrides = {
        "clip.frames": -(-frame_count // clip_count),
        "clip.size": clip.size,
        "clip.fps": clip.fps,
    }
    if request.frame_rate != _DEFAULT_FRAME_RATE:
        overrides["data.frame_rate"] = request.frame_rate
    words = ["temporal-jax", "prepare", request.data, "--out=STORE", f"--config={preset}"]
    words += [f"--config.{key}={value}" for key, value in overrides.items()]
    words += [f"--splits={request.splits}", f"--split={request.split}"] if request.splits else []
    return f" Run: {shlex.join(words)}"
