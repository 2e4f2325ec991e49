"""Parses the command line, runs one command, and prints a `UserError` as one line."""

import argparse
import atexit
import contextlib
import gc
import importlib
import importlib.metadata
import io
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from data_pipelines.errors import UserError
from temporal_jax.cli import hints

_COMMANDS = (
    *("demo", "inspect", "prepare", "dry-run", "pretrain", "finetune", "evaluate"),
    *("embed", "predict", "search", "cluster", "explore", "export", "sweep", "report", "presets"),
)
_MULTIPROCESS_COMMANDS = ("pretrain", "finetune", "evaluate", "embed", "predict")
_PACKAGES = ("temporal_jax", "data_pipelines")
_OVERRIDE_PREFIX = "--config."
_GC_THRESHOLD = 100_000


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `temporal-jax`, and returns its exit status."""
    _configure_logging()
    sys.unraisablehook = _report_unraisable
    if argv is None:  # This owns the process. Imports and tracing make many long-lived objects.
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)
    parser = None
    try:
        arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
        parser = arguments.parser
        if os.environ.get("TEMPORAL_JAX_HOSTS", "1") != "1":
            return _run_distributed(arguments)
        _run_command(arguments)
    except (UserError, OSError) as error:
        print(f"error: {hints.describe_error(error, parser)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. To resume, run the same command again.", file=sys.stderr)
        return 130
    return 0


def create_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="temporal-jax", description="Learn a video encoder without labels.")
    version = importlib.metadata.version("temporal-jax")
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f"temporal_jax.cli.{name.replace('-', '_')}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        command.set_defaults(command=name, run_command=module.run_command, parser=command)
        module.add_arguments(command)
        command.add_argument(
            "--plugin",
            action="append",
            default=[],
            metavar="FILE.py",
            help="execute a file that registers backbones or methods; may be repeated",
        )
    return parser


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    arguments, unknown = create_parser().parse_known_args(argv)
    for word in unknown:
        if "overrides" not in arguments or not word.startswith(_OVERRIDE_PREFIX):
            arguments.parser.error(f"unknown argument {word!r}")
        key, equals, value = word.removeprefix(_OVERRIDE_PREFIX).partition("=")
        if not (key and equals):
            raise UserError(
                f"Malformed override {word!r}. Write --config.KEY=VALUE with no spaces, such as"
                " --config.train.steps=100."
            )
        arguments.overrides[key] = value
    return arguments


def _run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.config import plugins

    for file in arguments.plugin:
        plugins.execute_file(file, "plugin")
    arguments.run_command(arguments)


def _run_distributed(arguments: argparse.Namespace) -> int:
    """Only the primary process prints results. A failed one exits at once, ending the others."""
    if arguments.command not in _MULTIPROCESS_COMMANDS:
        raise UserError("This command runs on one host. Unset TEMPORAL_JAX_HOSTS for it.")

    import jax

    from temporal_jax.runtime import distributed

    # Gloo logs its connections to standard output, which is reserved for results.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    distributed.initialize_runtime()
    is_primary = distributed.is_primary_process()
    if not is_primary:  # It logs only what the primary process cannot observe: its own input.
        for package in _PACKAGES:
            logging.getLogger(package).setLevel(logging.ERROR)
        for module in ("prefetch", "unreadable_videos"):
            logging.getLogger(f"temporal_jax.training.{module}").setLevel(logging.WARNING)
    prefix = f"error on host {jax.process_index()}:"
    try:
        with results, contextlib.redirect_stdout(results if is_primary else io.StringIO()):
            _run_command(arguments)
        return 0
    except (UserError, OSError) as error:
        print(prefix, hints.describe_error(error, arguments.parser), file=sys.stderr)
    except jax.errors.JaxRuntimeError as error:
        remedy = "If a host was lost, run the same command again to resume."
        print(f"{prefix} {error}\n{remedy}", file=sys.stderr)
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
    sys.stderr.flush()
    os._exit(1)  # A normal exit would wait minutes for the other processes.


def _configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(hints.HintFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs each error that it raises.


def _report_unraisable(report: "sys.UnraisableHookArgs") -> None:
    """After Orbax has raised an error, each of its other transfers would print a traceback."""
    if str(report.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(report)
