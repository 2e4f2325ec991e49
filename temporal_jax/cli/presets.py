"""List the presets, or show the values of one."""

import argparse
from collections.abc import Mapping
from typing import Any

from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar=options.CONFIG_METAVAR, help="show its values")


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.config.presets import load_config
    from temporal_jax_configs import PRESETS

    if arguments.name:
        _print_values(load_config(arguments.name).values, "--config")
        return
    for name, preset in sorted(PRESETS.items()):
        print(f"{name:<{max(map(len, PRESETS))}}  {preset.description.splitlines()[0]}")


def _print_values(section: Mapping[str, Any], prefix: str) -> None:
    for key, value in section.items():
        if isinstance(value, Mapping):
            _print_values(value, f"{prefix}.{key}")
        else:
            text = ",".join(map(str, value)) if isinstance(value, tuple) else value
            print(f"{prefix}.{key}={text}")
