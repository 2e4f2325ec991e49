"""Pretrain briefly, compare the encoder with its initialization, and show a timeline."""

import argparse
import shlex

from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="PATH", help="your videos (default: generated ones)")
    parser.add_argument("--workdir", metavar="RUN", help="default: a directory under runs/")
    options.enable_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api import demo
    from temporal_jax.reports import builder, text

    workdir, task, result = demo.run_demo(arguments.data, arguments.workdir, arguments.overrides)
    print(text.format_result(result), flush=True)
    report = builder.write_run_report(workdir, task, result)
    if arguments.data is None:
        classifier_result, page = demo.run_timeline_demo(workdir)
        print(f"\n{text.format_timeline(classifier_result)}")
    else:
        page = demo.explore_sample(workdir, task)
    print(f"\nFor training curves and nearest neighbors, open {report}")
    print(f"To play, compare and label moments, open {page}")
    run, videos = options.quote_run(str(workdir)), shlex.quote(task.video_path)
    print(f"For the embeddings: temporal-jax embed {run} {videos} --out=embeddings.npz")
