"""The presets, reduced until a step takes milliseconds, and random inputs for them."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from temporal_jax import tasks
from temporal_jax.config.migration import TaskMetadata
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.encoders import register_backbone
from temporal_jax.encoders.backbone import ConvBackbone, ConvBackboneConfig
from temporal_jax.layers.convolution.conv import ConvUnit
from temporal_jax.training.trainer import create_task_step


class OneLayer(ConvBackbone):
    """It compiles several times faster than the smallest built-in backbone."""

    @nn.compact
    def __call__(self, x):
        return ConvUnit(6, (1, 3, 3), self.norm, (1, 8, 8), name="unit")(x)


register_backbone("one_layer", ConvBackboneConfig, OneLayer)

OVERRIDES = {
    "encoder.name": "resnet_narrow",
    "encoder.width": 0.125,
    "encoder.dtype": "float32",
    "clip.frames": 2,
    "clip.size": 16,
    "cep.embedding_size": 8,
    "cep.hidden_size": 16,
    "cep.bank_size": 20,
    "cep.bank_samples": 6,
    "cep.target_lag": 2,
    "cep.lag_reference_steps": 0,
    "cep.noise_reference_size": 0,
    "optimizer.warmup_steps": 0,
    "train.batch_size": 8,
    "train.steps": 6,
    "train.log_every": 1,
    "train.checkpoint_every": 2,
    "train.validate_every": 0,
}

METHOD_OVERRIDES = {
    "dpc.seen_blocks": 2,
    "dpc.predicted_blocks": 2,
    "prp.width": 8,
    "prp.target_size": 16,
    **{f"{method}.queue_size": 12 for method in ("rspnet", "cep_authors")},
    **{f"{method}.embedding_size": 8 for method in ("rspnet", "byol", "cvrl", "cep_authors")},
    **{f"{method}.hidden_size": 16 for method in ("byol", "cvrl", "cep_authors")},
}

FLOW_OVERRIDES = {
    "encoder.name": "flow",
    "encoder.flow_size": 16,
    "encoder.initial_weights": "",
    "clip.fps": 12.0,
}

AUTOENCODER_OVERRIDES = {
    key: value for key, value in OVERRIDES.items() if not key.startswith(("cep.", "enc"))
} | {
    "encoder.units": 12,
    "mixed.invariant_units": 4,
}


# A step of each method, by plain SGD: Adam would magnify rounding.
# Without weight decay, which would give every parameter a gradient.
SGD = {
    "optimizer__name": "sgd",
    "optimizer__learning_rate": 1e-3,
    "optimizer__reference_batch": 0,
    "optimizer__weight_decay": 0,
}
VARIANTS = {
    "cep_paper": {"cep__bank": "dynamic", "encoder__name": "one_layer"},
    "mixed_cep_small": {"cep__bank": "static", "encoder__name": "one_layer"},
    "mixed": {"encoder__name": "conv"},
    **{
        name: {"encoder__name": "one_layer"}
        for name in ("dpc", "prp", "rspnet_cep", "byol", "cvrl", "cep_authors")
    },
    "finetune_small": {"encoder__name": "one_layer", "train__accumulate": 2},
}


def to_dotted_keys(overrides):
    """Keyword names use `__` for the dot."""
    return {key.replace("__", "."): value for key, value in overrides.items()}


def create_variant_step(preset):
    return create_step(preset, **SGD, **VARIANTS[preset])


def create_config(preset="cep_small", **overrides):
    values = load_config(preset).values
    return parse_config(values, get_size_overrides(preset) | to_dotted_keys(overrides))


def create_step(preset, **overrides):
    """For fine-tuning, it has the four classes of `create_batch`."""
    task = tasks.create_task(create_config(preset, **overrides), TaskMetadata(tuple("abcd")))
    return create_task_step(task)


def get_size_overrides(preset):
    """Returns those overrides of this module that the preset has sections for."""
    values = load_config(preset).values
    overrides = AUTOENCODER_OVERRIDES if "mixed" in values else OVERRIDES | METHOD_OVERRIDES
    if "flow_size" in values["encoder"]:
        overrides = overrides | FLOW_OVERRIDES
    return {key: value for key, value in overrides.items() if key.partition(".")[0] in values}


def create_flags(**overrides):
    values = OVERRIDES | to_dotted_keys(overrides)
    return [f"--config.{key}={value}" for key, value in values.items()]


def create_batch(step, seed):
    """Returns eight examples for a `TrainStep`, two of them from the same video."""
    rng = np.random.default_rng(seed)
    video = rng.permutation(12)[:8].astype(np.int32)
    video[5] = video[0]
    batch = step.create_random_batch(8)
    clips = rng.integers(0, 256, batch.clips.shape, np.uint8)
    return batch._replace(clips=clips, video=video, label=np.arange(8, dtype=np.int32) % 4)


def create_random_arrays(shapes, seed=0):
    """Fills a tree of shapes with plausible weights, which is much faster than compiling `init`."""
    rng = np.random.default_rng(seed)

    def sample_array(leaf):
        if leaf.ndim == 1:
            return rng.uniform(0.5, 1, leaf.shape).astype(np.float32)
        return (rng.normal(size=leaf.shape) / np.sqrt(np.prod(leaf.shape[:-1]))).astype(np.float32)

    return jax.tree.map(sample_array, shapes)


def create_random_state(step):
    """Returns an initial state whose weights are `create_random_arrays`."""
    shapes = jax.eval_shape(step.init_state)
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    weights, memory = create_random_arrays(shapes.weights), step.method.memory(step.clip_shape)
    teachers = {n: weights.select_networks(t.networks) for n, t in step.method.teachers.items()}
    return state._replace(weights=weights, teachers=teachers, memory=jax.device_get(memory))


def create_random_variables(encoder, clips):
    return create_random_arrays(jax.eval_shape(encoder.init, jax.random.key(0), clips))


def assert_trees_equal(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


def mark_slow_except(values, *default_tier):
    """Returns test parameters, of which only `default_tier` run without `-m slow`."""
    return [v if v in default_tier else pytest.param(v, marks=pytest.mark.slow) for v in values]
