"""The functions that write an export or a report."""

from collections.abc import Sequence

from data_pipelines.sources import PathLike, VideoInput
from temporal_jax.config.parsing import Overrides
from temporal_jax.evaluation.baselines import BaselineSource
from temporal_jax.exports import writer
from temporal_jax.model import Model, load


def export(
    run: PathLike | Model,
    *,
    out: PathLike,
    format: str | None = None,
    overwrite: bool = False,
    overrides: Overrides | None = None,
) -> str:
    """Writes a model's encoder, with any classifier.

    Args:
        run: Anything that `load` accepts.
        out: A file name that ends in `.safetensors` or `.onnx`, or else a directory.
        format: `safetensors` or `onnx`. The default is the suffix of `out`, or else `safetensors`.
        overwrite: Replaces files that another program wrote.
        overrides: As for `load`.

    Returns:
        The path of the file.
    """
    file = writer.resolve_export_file(out, format)
    writer.write_export_file(load(run, overrides), file, overwrite)
    return str(file)


def report(
    *workdirs: PathLike,
    out: PathLike | None = None,
    data: VideoInput | None = None,
    overwrite: bool = False,
    evaluate: bool = False,
    baselines: Sequence[BaselineSource] = (),
) -> str:
    """Writes one self-contained HTML page about runs and sweeps.

    Args:
        workdirs: The directory of each run or sweep.
        out: The page. The default is `report.html` in the first directory.
        data: The videos, if they have moved or were Python objects.
        overwrite: Replaces a file that another program wrote.
        evaluate: Adds the result of `Model.evaluate` to each run.
        baselines: As for `Model.evaluate`. They imply `evaluate`.

    Returns:
        The path of the page.
    """
    from temporal_jax.reports import builder  # Matplotlib is slow to import.

    return builder.write_report(workdirs, out, data, overwrite, evaluate, baselines)
