"""Estimates the cost of a train step on some number of accelerators, by tracing it."""

import dataclasses
import functools
import math
from typing import Any

import jax

from data_pipelines.errors import ArgumentError
from temporal_jax.methods.base import PyTree
from temporal_jax.runtime import jaxpr_analysis
from temporal_jax.tasks import Task
from temporal_jax.training.limits import check_batch_size, count_bytes
from temporal_jax.training.trainer import create_task_step

# The pixels that one core is assumed to load in a second, if there are no videos to time.
_ASSUMED_PIXEL_RATES = {"store": 79 * 48 * 224**2, "files": 12.4 * 48 * 224**2}


@dataclasses.dataclass(frozen=True)
class CostEstimate:
    """The counted and the estimated costs of a step.

    Attributes:
        flops_per_step: On all devices together.
        memory_bytes: One device's memory for the `state`, `batches` and `working` values.
        tflops: The assumed sustained rate of one device.
        loader_cores: The cores that would supply the batches, for each kind of input.
    """

    device_count: int
    batch_size: int
    parameter_count: int
    encoder_parameter_count: int
    flops_per_step: int
    memory_bytes: dict[str, int]
    sent_bytes_per_device: int
    tflops: float
    seconds_per_step: float
    total_hours: float
    loader_cores: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        return {
            "devices": self.device_count,
            "batch_size": self.batch_size,
            "parameters": self.parameter_count,
            "encoder_parameters": self.encoder_parameter_count,
            "flops_per_step": self.flops_per_step,
            "bytes_per_device": self.memory_bytes | {"total": sum(self.memory_bytes.values())},
            "bytes_sent_per_device": self.sent_bytes_per_device,
            "tflops": self.tflops,
            "seconds_per_step": self.seconds_per_step,
            "hours": self.total_hours,
            "loader_cores": self.loader_cores,
        }


def estimate_cost(task: Task, device_count: int, tflops: float) -> CostEstimate:
    """Traces the step without compiling it."""
    for name, value in (("devices", device_count), ("tflops", tflops)):
        if not 0 < value < math.inf:
            raise ArgumentError(name, f"{name}={value}. Expected a finite value above 0.")
    train = task.config.train
    check_batch_size(train, device_count)
    step = create_task_step(task)
    state = jax.eval_shape(step.init_state)
    batch = step.get_batch_shapes(train.batch_size // device_count)
    apply_update = functools.partial(step.apply_update, axis_name="devices")
    jaxpr = jax.make_jaxpr(apply_update, axis_env=[("devices", device_count)])(state, batch)
    flops = 2 * jaxpr_analysis.count_multiply_adds(jaxpr)
    seconds = flops / (tflops * 1e12)
    pixel_count = math.prod(batch.clips.shape[1:-1])
    example_rates = {name: rate / pixel_count for name, rate in _ASSUMED_PIXEL_RATES.items()}
    if measured_rate := task.measure_loading_rate():
        example_rates = {"data": measured_rate}
    return CostEstimate(
        device_count=device_count,
        batch_size=train.batch_size,
        parameter_count=_count_elements(state.weights.params),
        encoder_parameter_count=_count_elements(state.weights.params["encoder"]),
        flops_per_step=flops * device_count,
        memory_bytes={
            "state": count_bytes(state),
            "batches": 2 * count_bytes(batch),  # The next one is on the device too.
            "working": jaxpr_analysis.estimate_peak_bytes(jaxpr),
        },
        sent_bytes_per_device=jaxpr_analysis.count_bytes_sent(jaxpr, device_count),
        tflops=tflops,
        seconds_per_step=seconds,
        total_hours=seconds * train.steps / 3600,
        loader_cores={name: train.batch_size / seconds / r for name, r in example_rates.items()},
    )


def _count_elements(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))
