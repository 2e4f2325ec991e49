"""The `--baseline` arguments of `evaluate` and `report`."""

import argparse
from typing import Any


class _AppendOverride(argparse.Action):
    """Adds `KEY=VALUE` to the overrides of the last baseline."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, text: Any, _: Any = None
    ) -> None:
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise argparse.ArgumentError(self, f"{text!r} is not KEY=VALUE, such as clip.size=112")
        if not namespace.baselines:
            raise argparse.ArgumentError(self, "it must follow the --baseline that it changes")
        namespace.baselines[-1][1][key] = value


def add_baseline_arguments(parser: argparse.ArgumentParser) -> None:
    """Sets `baselines` to a list of pairs, each of a model and its overrides."""
    parser.add_argument(
        "--baseline",
        dest="baselines",
        action="append",
        default=[],
        type=lambda model: (model, {}),
        metavar="MODEL",
        help="a run, export or hf://OWNER/NAME to score in the same way; may be repeated",
    )
    parser.add_argument(
        "--baseline-config",
        action=_AppendOverride,
        metavar="KEY=VALUE",
        help="change the preceding baseline, as with clip.size=112; may be repeated",
    )
