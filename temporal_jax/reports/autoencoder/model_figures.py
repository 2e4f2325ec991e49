"""The figures of one autoencoder: its inputs, reconstructions, filters and activity."""

from collections.abc import Iterator, Mapping

import jax
import matplotlib
import numpy as np
from jaxtyping import Float

from data_pipelines.scenes.sequences import SEQUENCE_LENGTH
from temporal_jax.inference.batch_encoding import encode_frames
from temporal_jax.methods.autoencoder import MixedAutoencoder
from temporal_jax.methods.base import Weights
from temporal_jax.model import Model
from temporal_jax.reports.render import images, plots
from temporal_jax.reports.render.html import Figure
from temporal_jax.storage.checkpoints import Checkpoints
from temporal_jax.tasks import Task

_SEQUENCE_COUNT, _COLUMN_COUNT, _MAX_UNITS = 4, 16, 32


def render_figures(
    method: MixedAutoencoder, model: Model, task: Task, checkpoints: Checkpoints
) -> Iterator[Figure]:
    """Yields each figure. Units are in index order, and not selected by appearance."""
    origin, sequences = task.sample_sequences(_SEQUENCE_COUNT, SEQUENCE_LENGTH)
    pixels = np.asarray(method.encoder.preprocess_clips(jax.device_put(sequences)))
    frames = sequences.reshape(-1, *sequences.shape[2:])
    codes = encode_frames(method.encoder, model.variables, frames)
    decoded = method.decode_codes(
        _restore_decoder(method, model, checkpoints), jax.device_put(codes)
    )
    columns = slice(0, 2 * _COLUMN_COUNT, 2)
    yield Figure(
        f"Sample sequences from {origin}, one per row; every second frame.",
        images.render_grid(pixels[:, columns]),
    )
    reconstructions = np.asarray(decoded).reshape(pixels.shape)
    yield Figure("Their reconstructions.", images.render_grid(reconstructions[:, columns]))

    params, groups = model.variables["params"], method.get_unit_groups()
    if method.encoder.name == "dense":
        filters = params["code"]["kernel"].T.reshape(-1, *pixels.shape[2:])
        filter_sets = {f"the first {name} units": filters[units] for name, units in groups.items()}
    else:
        filter_sets = {"the first convolution": np.moveaxis(params["conv0"]["kernel"][0], -1, 0)}
    for name, kernels in filter_sets.items():
        row_count = max(1, min(_MAX_UNITS, len(kernels)) // _COLUMN_COUNT)
        cells = images.normalize_signed(kernels[: row_count * _COLUMN_COUNT])
        yield Figure(
            f"Filters of {name}, each at its own scale. Gray is zero.",
            images.render_grid(cells.reshape(row_count, -1, *kernels.shape[1:])),
        )
    yield Figure(
        "Unit activity over time, in the sequences above. Invariant units should be constant within"
        " a sequence and differ between sequences; a uniform band is a constant unit.",
        _plot_activity({name: codes[:, units][:, :_MAX_UNITS] for name, units in groups.items()}),
    )


def _restore_decoder(method: MixedAutoencoder, model: Model, checkpoints: Checkpoints) -> Weights:
    shapes = jax.eval_shape(lambda: method.networks(jax.random.key(0), model.config.clip.shape))
    checksums = checkpoints.read_metadata(model.step).checksums
    return Weights.from_variables(checkpoints.restore_networks(model.step, shapes, checksums))


@matplotlib.rc_context(plots.STYLE)
def _plot_activity(groups: Mapping[str, Float[np.ndarray, "frames units"]]) -> bytes:
    figure = plots.create_figure(2.6)
    panels = figure.subplots(1, len(groups), squeeze=False)[0]
    for panel, (name, codes) in zip(panels, groups.items(), strict=True):
        image = panel.imshow(codes.T, "magma", aspect="auto", interpolation="none", vmin=0, vmax=1)
        for start in range(SEQUENCE_LENGTH, len(codes), SEQUENCE_LENGTH):
            panel.axvline(start - 0.5, color="white", linewidth=1)
        panel.set(title=f"{name} units", xlabel="frame", ylabel="unit")
        panel.locator_params(integer=True)
    figure.colorbar(image, label="activity")
    return plots.encode_figure(figure)
