"""Write a run's encoder, with any classifier, as safetensors or ONNX."""

import argparse

from temporal_jax.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=options.MODEL_HELP)
    parser.add_argument(
        "--out", required=True, metavar="PATH", help="FILE.safetensors, FILE.onnx or a directory"
    )
    parser.add_argument(
        "--format",
        metavar="safetensors|onnx",
        help="default: the suffix of --out, or else safetensors",
    )
    options.add_overwrite_argument(parser)
    options.enable_model_overrides(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from temporal_jax.api.outputs import export

    keywords = {
        name: getattr(arguments, name) for name in ("out", "format", "overwrite", "overrides")
    }
    print(export(arguments.run, **keywords))
