"""Train an encoder on unlabeled videos, or resume a run."""

import argparse
import shlex

from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_training_arguments(parser, "RUN")


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api.arguments import ConfigArguments
    from temporal_jax.api.workflows import run_pretraining

    config_arguments = ConfigArguments(**options.get_config_keywords(arguments))
    model, task = run_pretraining(arguments.config, config_arguments, arguments.workdir)
    run = options.quote_run(arguments.workdir)
    print(f"Trained to step {model.step}. Next:")
    print(f"  temporal-jax evaluate {run}\n  temporal-jax report {run}")
    if task.video_path:
        print(f"  temporal-jax embed {run} {shlex.quote(task.video_path)} --out=embeddings.npz")
