"""JAX workloads that read no video. They import neither Grain, PyAV nor pydantic."""

import dataclasses
import functools
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, path_aware_map

from benchmarks import harness
from benchmarks.harness import Workload
from temporal_jax.augmentation import AugmentationConfig
from temporal_jax.encoders import BACKBONES, VideoEncoder, create_encoder, to_unit_range
from temporal_jax.encoders.backbone import ConvBackboneConfig
from temporal_jax.encoders.resnet import LAYOUTS, SLOW
from temporal_jax.layers import pool
from temporal_jax.layers.convolution import accelerator, conv, cpu
from temporal_jax.methods.base import Batch, Weights
from temporal_jax.methods.cep import CEP
from temporal_jax.methods.cep_config import CEPConfig
from temporal_jax.optimizer import OptimizerConfig
from temporal_jax.runtime import compilation, jaxpr_analysis
from temporal_jax.training.replication import ReplicatedStep
from temporal_jax.training.train_step import TrainStep

Config = Mapping[str, Any]


def measure_device() -> dict[str, Any]:
    """Describes the first device, and measures its multiply-adds per second in a large product."""
    device = jax.devices()[0]
    size, dtype = (2048, "float32") if device.platform == "cpu" else (8192, "bfloat16")
    x, multiply = jnp.asarray(harness.generate_arrays((size, size))[0], dtype), jax.jit(jnp.matmul)
    seconds = min(timeit.repeat(lambda: multiply(x, x).block_until_ready(), number=1, repeat=20))
    names = (name for name, spec in BACKBONES.items() if spec.config_class is ConvBackboneConfig)
    layouts = {name: dataclasses.asdict(LAYOUTS.get(name, SLOW)) for name in names}
    return {
        "platform": device.platform,
        "device_kind": device.device_kind,
        "dtype": dtype,
        "multiply_add_rate": size**3 / seconds,
        "layouts": layouts,
    }


def write_random_weights(weights: str, config: Config, with_heads: bool) -> int:
    """Writes weights for both frameworks, and returns the multiply-adds with XLA's own layers."""
    train_step, rng = _create_train_step(config), np.random.default_rng(0)
    state, batch = (
        jax.eval_shape(train_step.init_state),
        train_step.get_batch_shapes(config["train"]["batch_size"]),
    )
    shapes, arrays = (
        state.weights if with_heads else state.weights.select_networks(("encoder",)),
        {},
    )
    for path, leaf in flatten_dict(shapes._asdict()).items():
        if leaf.ndim > 1:
            std = (2 * leaf.shape[-1] / leaf.size) ** 0.5
            value = rng.standard_normal(leaf.shape, np.float32) * std
        else:
            value = np.full(leaf.shape, path[-1] in ("scale", "var"), np.float32)
        arrays[_get_array_key(path)] = value
    safetensors.numpy.save_file(arrays, weights)
    if with_heads:
        return jaxpr_analysis.count_multiply_adds(
            jax.make_jaxpr(train_step.apply_update)(state, batch)
        )
    trace = jax.make_jaxpr(_create_gradient_function(config))
    return jaxpr_analysis.count_multiply_adds(trace(shapes.variables("encoder"), batch.clips))


def create_step_workload(weights: str, config: Config, plain: bool = False) -> Workload:
    """Returns the training step, compiled and called as in `pretrain`."""
    _select_layers(plain)
    train_step, pixels = _create_train_step(config), harness.generate_triplets(config)
    replicated_step, indices = (
        ReplicatedStep(train_step, jax.devices()[:1]),
        np.arange(len(pixels), dtype=np.int32),
    )
    shapes = jax.eval_shape(train_step.init_state)
    replicated_step.compile_step(shapes, train_step.get_batch_shapes(len(pixels)))
    initial = _load_weights(weights, shapes.weights)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    flat = jax.tree.flatten(state._replace(weights=initial))
    del initial, state
    state = replicated_step.replicate_leaves(*flat)
    compilation.release_memory()
    batch = replicated_step.shard_batch(Batch(pixels, indices, indices))  # type: ignore[arg-type]

    def run_once() -> jax.Array:
        nonlocal state
        state, metrics = replicated_step.run_steps(state, batch)
        return metrics.scalars["loss"]

    def get_outputs(loss: jax.Array) -> dict[str, Any]:
        return {"loss": float(loss[0])}

    return Workload(run_once, lambda _: jax.block_until_ready(state), get_outputs, _get_peak_bytes)


def create_backbone_workload(weights: str, config: Config, plain: bool = False) -> Workload:
    _select_layers(plain)
    shapes = jax.eval_shape(_create_train_step(config).init_state).weights.select_networks(
        ("encoder",)
    )
    variables = jax.device_put(_load_weights(weights, shapes).variables("encoder"))
    inputs = variables, jax.device_put(harness.generate_triplets(config))

    def get_outputs(result: Any) -> dict[str, Any]:
        gradients = flatten_dict(jax.device_get(result[0]), sep="/")
        return {"output": np.asarray(result[1]), "gradient": harness.sample_elements(gradients)}

    run_once = functools.partial(
        compilation.jit_with_options(_create_gradient_function(config)), *inputs
    )
    return Workload(run_once, jax.block_until_ready, get_outputs, _get_peak_bytes)


def create_encoder_workload(name: str, shape: tuple, dtype: str, gradient: bool) -> Workload:
    """Encodes uint8 clips of `shape` with a built-in backbone's default size and random weights."""
    encoder, rng = create_encoder(name, dtype=dtype), np.random.default_rng(0)
    clips = jax.device_put(rng.integers(0, 256, (shape[0], 1, *shape[1:]), np.uint8))
    variables = jax.tree.map_with_path(
        lambda path, leaf: jax.device_put(
            0.02 * rng.standard_normal(leaf.shape, np.float32) + path[-1].key.endswith("scale")
        ),
        encoder.get_variable_shapes(shape[1:]),
    )

    def compute_loss(variables: Any, clips: jax.Array) -> jax.Array:
        keys = jax.random.split(jax.random.key(0), len(clips))
        return jnp.sin(encoder.apply_training(variables, clips, keys)[0].pooled).sum()

    def get_outputs(result: Any) -> dict[str, Any]:
        return {
            "output": np.asarray(
                result["params"]["patch_embedding"]["bias"] if gradient else result
            )
        }

    function = jax.grad(compute_loss) if gradient else lambda *a: encoder.apply(*a).pooled
    run_once = functools.partial(compilation.jit_with_options(function), variables, clips)
    return Workload(run_once, jax.block_until_ready, get_outputs, _get_peak_bytes)


def create_layer_workload(
    shape: tuple, kernel_shape: tuple, strides: tuple, dtype: str, plain: bool = False
) -> Workload:
    """Returns one convolution and its gradients. A stem has no input gradient."""
    convolve = conv.native_conv3d if plain else conv.conv3d

    def compute_gradients(x: jax.Array, kernel: jax.Array) -> list[jax.Array]:
        y, pullback = jax.vjp(lambda kernel, x: convolve(x, kernel, strides), kernel, x)
        return list(pullback(y))[: 1 + (shape[-1] > 3)]

    def get_outputs(gradients: list[jax.Array]) -> dict[str, Any]:
        return {"output": np.asarray(gradients[0], np.float32)}

    inputs = [jnp.asarray(array, dtype) for array in harness.generate_arrays(shape, kernel_shape)]
    run_once = functools.partial(compilation.jit_with_options(compute_gradients), *inputs)
    return Workload(run_once, jax.block_until_ready, get_outputs, _get_peak_bytes)


def _create_encoder(config: Config) -> VideoEncoder:
    return create_encoder(
        **{key: value for key, value in config["encoder"].items() if key != "layout"}
    )


def _create_train_step(config: Config) -> TrainStep:
    encoder = _create_encoder(config)
    method = CEP(encoder, AugmentationConfig(**config["augment"]), CEPConfig(**config["cep"]))
    shape = config["clip"]["frames"], config["clip"]["size"], config["clip"]["size"], 3
    return TrainStep(
        method, OptimizerConfig(**config["optimizer"]), shape, config["train"]["steps"], 0
    )


def _create_gradient_function(config: Config) -> Callable:
    def compute_gradient(variables: Any, pixels: jax.Array) -> tuple[Any, jax.Array]:
        def compute_loss(params: Any) -> tuple[jax.Array, jax.Array]:
            encoder, clips = _create_encoder(config), to_unit_range(pixels)
            keys = jax.random.split(jax.random.key(0), len(clips))
            output, _ = encoder.apply_training({**variables, "params": params}, clips, keys)
            return jnp.sin(output.pooled).sum(), output.pooled

        return jax.grad(compute_loss, has_aux=True)(variables["params"])

    return compute_gradient


def _get_array_key(path: tuple[Any, ...]) -> str:
    """Returns an array's safetensors key. The encoder's keys equal those of an export."""
    return "/".join(part for part in path if part != "encoder")


def _load_weights(weights: str, shapes: Weights) -> Weights:
    arrays = safetensors.numpy.load_file(weights)
    tree: Any = path_aware_map(lambda path, _: arrays[_get_array_key(path)], shapes._asdict())
    return Weights(**tree)


def _select_layers(plain: bool) -> None:
    """With `plain`, patches in XLA's own convolution and pooling, which Flax's layers use."""
    if plain:
        accelerator.needs_alignment = lambda kernel_shape: False
        pool.separable_max_pool = pool.native_max_pool
        cpu.convolve = _convolve_natively


def _convolve_natively(x: jax.Array, kernel: jax.Array, plan: Any) -> jax.Array:
    time, height, width = (axis.stride for axis in plan.axes)
    return conv.native_conv3d(x, kernel, (time, height, width))


def _get_peak_bytes() -> int:
    statistics = jax.devices()[0].memory_stats()
    return statistics["peak_bytes_in_use"] if statistics else harness.get_peak_rss()
