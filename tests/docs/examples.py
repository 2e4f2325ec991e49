"""Runs the `python` and `sh` blocks of a Markdown page, with reduced configs."""

import contextlib
import dataclasses
import functools
import linecache
import os
import re
import subprocess
import sys
import types
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from data_pipelines import synthetic
from temporal_jax.api import workflows
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.cli.main import main
from temporal_jax.config import plugins
from temporal_jax.config.parsing import override_config
from temporal_jax.config.serialization import flatten_config
from temporal_jax.encoders import BACKBONES
from temporal_jax.encoders.backbone import ConvBackboneConfig
from temporal_jax.encoders.flow import FlowConfig
from temporal_jax.methods.registry import METHODS
from tests.helpers import small_configs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
# The reason for each command that does not run, by its prefix.
SKIPPED_COMMANDS = {
    "pip install ": "It needs the network. `make check-wheel` installs the package.",
    "make ": "It installs an environment. `.ci/run` runs the targets, and the tutorial the demo.",
}
_SMALL_VALUES = (
    {key: value for key, value in small_configs.OVERRIDES.items() if not key.startswith("encoder.")}
    | small_configs.METHOD_OVERRIDES
    | {"train.steps": 2}
)
_TIMEOUT_SECONDS = 300
# `temporal-jax` records its arguments, with which `run_shell_command` then calls `main`. The Slurm
# stubs run one task of a one-node job.
_STUBS = {
    "temporal-jax": 'printf "%s\\0" "$@" > "$ARGUMENTS_FILE.$$"; mv "$ARGUMENTS_FILE"{.$$,}',
    "sbatch": """
        export SLURM_JOB_ID=1 SLURM_JOB_NUM_NODES=1 SLURM_JOB_NODELIST=localhost
        export SLURM_CPUS_ON_NODE=1 SLURM_PROCID=0 SLURM_ARRAY_TASK_ID=0
        while [[ $1 == --* && $1 != --wrap ]]; do shift; done
        if [ "$1" = --wrap ]; then exec sh -c "$2"; else exec "$@"; fi
    """,
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "scontrol": "echo localhost",
    "gcloud": "echo 'Add --print to this example.' >&2; exit 1",
}


class CodeBlock(NamedTuple):
    """A fenced block. With `title="NAME"`, its source is also appended to the file `NAME`."""

    language: str
    file_name: str
    source: str


def read_examples(page):
    blocks = map(CodeBlock._make, CODE_BLOCK.findall(page.read_text(encoding="utf-8")))
    return [block for block in blocks if block.language in ("python", "sh")]


def split_commands(source):
    return [line for line in source.replace("\\\n", "").splitlines() if line.strip()]


@contextlib.contextmanager
def reduce_workloads():
    """Reduces each config, sweep plan and generated data set, after validating it as written."""
    parse_values, create_plan = ConfigArguments.parse_values, workflows.create_plan

    def parse_small_values(*arguments):
        config = parse_values(*arguments)
        keys = _SMALL_VALUES.keys() & flatten_config(config)
        overrides = {key: _SMALL_VALUES[key] for key in keys}
        backbone = getattr(config.encoder, "backbone_config", None)
        if isinstance(backbone, FlowConfig):
            overrides |= {"encoder.width": 0.125, "encoder.flow_size": 16, "clip.size": 28}
        elif config.encoder.initial_weights:
            overrides["clip.size"] = 2 * getattr(backbone, "patch_size", 16)
        elif isinstance(backbone, ConvBackboneConfig):
            overrides |= {"encoder.name": "one_layer", "encoder.dtype": "float32"}
        return override_config(config, overrides)

    def create_small_plan(*arguments):
        plan = create_plan(*arguments)
        return dataclasses.replace(plan, trials=plan.trials[:1])

    write_small_dataset = functools.partial(synthetic.write_dataset, train=3, test=1)
    write_recordings = synthetic.write_recordings

    def write_small_recordings(directory, **_):
        write_recordings(directory, train=2, test=1, event_count=6)

    with (
        mock.patch.object(synthetic, "write_recordings", write_small_recordings),
        mock.patch.object(ConfigArguments, "parse_values", parse_small_values),
        mock.patch.object(workflows, "create_plan", create_small_plan),
        mock.patch.object(synthetic, "write_dataset", write_small_dataset),
    ):
        yield


class ExampleRunner:
    """Runs Python blocks as the cells of one notebook, and each command as if in a new process."""

    def __init__(self, stub_directory):
        self._stub_directory = stub_directory
        self._methods, self._backbones = dict(METHODS), dict(BACKBONES)
        self.notebook = types.ModuleType("__main__")
        for name, source in _STUBS.items():
            (stub_directory / name).write_text(f"#!/usr/bin/env bash\n{source}\n")
            (stub_directory / name).chmod(0o755)

    @contextlib.contextmanager
    def isolate_user_code(self):
        """Hides earlier registrations of methods and backbones, and reverts new ones on exit."""
        with (
            mock.patch.dict(METHODS, self._methods, clear=True),
            mock.patch.dict(BACKBONES, self._backbones, clear=True),
            mock.patch.multiple(plugins, executed_files=[], backbone_files=[]),
            mock.patch.object(sys, "path", [*sys.path]),
        ):
            yield

    def run_block(self, block):
        if block.language == "sh":
            for command in split_commands(block.source):
                if not command.startswith(tuple(SKIPPED_COMMANDS)):
                    self.run_shell_command(command)
            return
        if block.file_name:
            with open(block.file_name, "a", encoding="utf-8") as stream:
                stream.write(f"{block.source}\n\n")
        if block.file_name.startswith("test_"):  # A later block runs it with pytest.
            return
        # A notebook kernel registers each cell's source in the same way.
        cell_name = os.path.abspath(f"cell_{hash(block.source):x}.py")
        linecache.cache[cell_name] = 0, None, block.source.splitlines(keepends=True), cell_name
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "__main__", self.notebook)
            exec(compile(block.source, cell_name, "exec"), vars(self.notebook))

    def run_shell_command(self, command):
        arguments_file = self._stub_directory / "arguments"
        arguments_file.unlink(missing_ok=True)
        search_path = [self._stub_directory, Path(sys.executable).parent, os.environ["PATH"]]
        environment = os.environ | {
            "PATH": os.pathsep.join(map(str, search_path)),
            "ARGUMENTS_FILE": str(arguments_file),
            "JAX_PLATFORMS": "cpu",
        }
        subprocess.run(
            ["bash", "-ec", command], env=environment, check=True, timeout=_TIMEOUT_SECONDS
        )
        if arguments_file.exists():
            arguments = arguments_file.read_text().replace("gs://", "bucket/").split("\0")[:-1]
            with self.isolate_user_code():
                assert main(arguments) == 0, command
