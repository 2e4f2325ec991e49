"""NumPy layers and inputs for the methods' reference losses."""

import itertools

import jax
import numpy as np
from scipy.special import logsumexp

from temporal_jax.methods import Context
from tests.helpers import small_configs

NO_AUGMENTATION = {
    f"augment__{name}": 0 for name in ("flip", "jitter", "grey", "fade_background", "blur")
}
CONTEXT = Context(jax.random.key(0))


def create_loss_inputs(preset, **overrides):
    """Returns a method without augmentation, and its weights, teachers, memory and batch."""
    overrides = {"encoder__name": "one_layer", **NO_AUGMENTATION, **overrides}
    step = small_configs.create_step(preset, **overrides)
    state = small_configs.create_random_state(step)
    teachers = small_configs.create_random_arrays(state.teachers, 1)
    return step.method, state.weights, teachers, state.memory, small_configs.create_batch(step, 0)


def compute_outcome(method, *arguments, context=CONTEXT):
    return jax.device_get(jax.jit(method.loss)(*arguments, context))


def compute_feature_maps(method, weights, clips):
    """The only part of a reference loss that comes from the library."""
    keys = CONTEXT.keys(len(clips))
    output, _ = jax.jit(method.encoder.apply_training)(weights.variables("encoder"), clips, keys)
    return np.array(output.feature_map)


def apply_dense(params, x):
    return x @ params["kernel"] + params.get("bias", 0)


def apply_batch_norm(params, x):
    """Normalizes by the statistics of all axes except the last."""
    axes = tuple(range(x.ndim - 1))
    return (x - x.mean(axes)) / np.sqrt(x.var(axes) + 1e-5) * params["scale"] + params["offset"]


def apply_mlp(params, x):
    """`x` has the features of one time group."""
    for i in itertools.takewhile(lambda i: f"dense{i}" in params, itertools.count()):
        x = apply_dense(params[f"dense{i}"], x)
        x = np.maximum(apply_batch_norm(params[f"norm{i}"], x) if f"norm{i}" in params else x, 0)
    return apply_dense(params["out"], x)


def l2_normalize(z):
    return z / np.linalg.norm(z, axis=-1, keepdims=True)


def compute_cross_entropy(logits, target):
    return logsumexp(logits) - logits[target]


def count_correct_directions(predicted_past, predicted_future, past, future):
    triples = [
        *zip(predicted_past, past, future, strict=True),
        *zip(predicted_future, future, past, strict=True),
    ]
    return sum(np.linalg.norm(z - same) < np.linalg.norm(z - other) for z, same, other in triples)
