"""Results as text for a terminal. It imports neither Matplotlib nor the training loop."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from temporal_jax.evaluation.results import ClassifierResult, SceneMeasurement, VideoMeasurement
from temporal_jax.reports import scores
from temporal_jax.reports.autoencoder.tables import (
    group_by_dataset,
    tabulate_best_models,
    tabulate_unit_counts,
)
from temporal_jax.reports.dataset import format_inspection
from temporal_jax.reports.render.tables import Table, format_tables
from temporal_jax.sweeps.results import filter_by_type
from temporal_jax.sweeps.rows import SweepRow

if TYPE_CHECKING:
    from temporal_jax.training.cost_estimate import CostEstimate

__all__ = [
    "format_cost_estimate",
    "format_inspection",
    "format_result",
    "format_sweep",
    "format_timeline",
]
_INPUTS = {"store": "from a store", "files": "from 340x256 files", "data": "timed on your data"}


def format_result(result: scores.Result) -> str:
    return format_tables(scores.tabulate_result(result))


def format_timeline(result: ClassifierResult) -> str:
    return str(scores.tabulate_timeline(result.timeline)) if result.timeline else ""


def format_sweep(rows: Sequence[SweepRow]) -> str:
    datasets = group_by_dataset(filter_by_type(rows, SceneMeasurement))
    tables = []
    for title, dataset_rows in datasets.items():
        tables.append(tabulate_best_models(title, dataset_rows))
        tables += tabulate_unit_counts(title, dataset_rows)
    tables += scores.tabulate_video_sweep(filter_by_type(rows, VideoMeasurement))
    return format_tables(tables)


def format_cost_estimate(cost: "CostEstimate") -> str:
    counted = [
        ["Parameters", f"{cost.parameter_count:,}"],
        ["  in the encoder", f"{cost.encoder_parameter_count:,}"],
        ["GFLOPs per step, on all devices", f"{cost.flops_per_step / 1e9:,.1f}"],
        ["MB sent per step, by each device", f"{cost.sent_bytes_per_device / 1e6:,.1f}"],
    ]
    estimated = [
        ["Memory per device, GB", f"{sum(cost.memory_bytes.values()) / 1e9:,.2f}"],
        *([f"  {part}", f"{size / 1e9:,.2f}"] for part, size in cost.memory_bytes.items()),
        ["Milliseconds per step", f"{1e3 * cost.seconds_per_step:,.1f}"],
        ["Hours in total", f"{cost.total_hours:,.1f}"],
        *([f"Loader cores, {_INPUTS[k]}", f"{n:,.1f}"] for k, n in cost.loader_cores.items()),
    ]
    tables = [
        Table(f"A batch of {cost.batch_size} on {cost.device_count} device(s).", counted),
        Table(f"Estimates, at {cost.tflops:g} TFLOP/s per device and no waiting.", estimated),
    ]
    return format_tables(tables)
