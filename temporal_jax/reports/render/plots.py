"""Plots as PNG images."""

import collections
import io
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import UInt8
from matplotlib.figure import Figure

from temporal_jax.storage.output_files import PRODUCER

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # Labels contain users' text.
}
MetricsLog = Sequence[Mapping[str, float]]
_WIDTH_INCHES = 10.6
_UNPLOTTED_KEYS = {"step", "time", "data_wait_seconds"}
_PANEL_ORDER = ("loss", "pretext", "train", "knn", "validation", "live", "e")
_MAX_LEGEND_ELEMENTS = 6


@matplotlib.rc_context(STYLE)
def plot_curves(logs: Mapping[str, Sequence[MetricsLog]]) -> bytes:
    """Plots each metric against the step. `logs` has the log of each seed, by config label."""
    metrics = group_metric_keys(
        {k for runs in logs.values() for log in runs for r in log for k in r}
    )
    row_count = math.ceil(len(metrics) / 4)
    figure = create_figure(1.9 * row_count + 0.2 * len(logs))
    panels, legend = figure.subplots(row_count, 4, squeeze=False).ravel(), {}
    series = [(i, label, log) for i, (label, runs) in enumerate(logs.items()) for log in runs]
    for panel, (name, keys) in zip(panels, metrics.items(), strict=False):
        for element, key in enumerate(keys):
            for config_index, label, log in series:
                if points := [(row["step"], row[key]) for row in log if key in row]:
                    (legend[label],) = panel.plot(
                        *zip(*points, strict=True),
                        color=f"C{config_index if len(logs) > 1 else element}",
                        linewidth=1,
                        marker="." if len(points) < 15 else "",
                        label=str(element),
                    )
        panel.set(title=name, xlabel="step", xlim=(0, None))
        panel.locator_params(axis="x", integer=True)
        if len(series) == 1 < len(keys) <= _MAX_LEGEND_ELEMENTS:
            panel.legend(fontsize=7, ncols=2)
        if name.startswith(("live_", "data_wait")):
            panel.set_ylim(-0.05, 1.05)
    for panel in panels[len(metrics) :]:
        panel.remove()
    if len(logs) > 1:
        figure.legend(list(legend.values()), list(legend), loc="outside lower center")
    return encode_figure(figure)


def group_metric_keys(keys: set[str]) -> dict[str, list[str]]:
    """Returns the keys of each panel, in order. `NAME/0`, `NAME/1` and so on share one."""
    groups = collections.defaultdict(list)
    for key in sorted(keys - _UNPLOTTED_KEYS, key=lambda key: (len(key), key)):
        groups[re.sub(r"/\d+$", "", key)].append(key)
    names = sorted(groups, key=lambda name: ([not name.startswith(p) for p in _PANEL_ORDER], name))
    return {name: groups[name] for name in names}


@matplotlib.rc_context(STYLE)
def plot_few_label_scores(
    label_counts: Sequence[int],
    series: Sequence[tuple[str, Sequence[tuple[float, Sequence[float]]]]],
) -> bytes:
    """Plots each named series of accuracies, with their intervals, against `label_counts`."""
    figure = create_figure(3)
    panel = figure.subplots()
    for name, scores in series:
        means, intervals = map(np.array, zip(*scores, strict=True))
        errors = np.abs(intervals.T - means)
        panel.errorbar(
            label_counts, means, errors, marker="o", capsize=3, label=_truncate_name(name, 60)
        )
    panel.set(xscale="log", xlabel="labeled videos per class", ylabel="top-1 (%)", ylim=(0, 100))
    panel.set_xticks(label_counts, map(str, label_counts))
    panel.minorticks_off()
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return encode_figure(figure)


@matplotlib.rc_context(STYLE)
def plot_confusion(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> bytes:
    """Plots counts by true and predicted class. Over 120 classes, the axes show indices."""
    matrix, size = np.array(counts), len(classes)
    figure = create_figure(min(_WIDTH_INCHES, 4 + 0.15 * size))
    panel, fractions = figure.subplots(), matrix / np.maximum(1, matrix.sum(1, keepdims=True))
    panel.imshow(fractions, "Blues", vmin=0, vmax=1, interpolation="none")
    panel.set(xlabel="predicted", ylabel="true")
    if size <= 120:
        names, font_size = [_truncate_name(name, 28) for name in classes], min(9, 560 / size)
        panel.set_xticks(range(size), names, rotation=90, size=font_size)
        panel.set_yticks(range(size), names, size=font_size)
    for row, column in np.argwhere(matrix).tolist() if size <= 25 else []:
        color = "white" if fractions[row, column] > 0.5 else "black"
        panel.text(column, row, matrix[row, column], ha="center", va="center", color=color)
    return encode_figure(figure)


@matplotlib.rc_context(STYLE)
def plot_captioned_images(images: Mapping[str, UInt8[np.ndarray, "h w 3"]]) -> bytes:
    row_count = math.ceil(len(images) / 3)
    figure = create_figure(1.15 * row_count)
    panels = figure.subplots(row_count, 3, squeeze=False).ravel()
    for panel in panels:
        panel.set_axis_off()
    for panel, (caption, image) in zip(panels, images.items(), strict=False):
        panel.imshow(image)
        panel.set_title(_truncate_name(caption, 56), size=7, pad=2)
    return encode_figure(figure)


def create_figure(height_inches: float) -> Figure:
    return Figure((_WIDTH_INCHES, height_inches), layout="constrained")


def encode_figure(figure: Figure) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The font lacks some scripts, and shows boxes.
        figure.savefig(stream, format="png", dpi=130, metadata={"Software": PRODUCER})
    return stream.getvalue()


def _truncate_name(name: str, limit: int) -> str:
    name = name.encode(errors="replace").decode()  # File names may not be UTF-8.
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}"
