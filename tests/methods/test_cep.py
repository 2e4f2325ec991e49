"""CEP's objective, compared with a NumPy implementation."""

import itertools

import jax
import numpy as np
import pytest

from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.methods import Bank
from temporal_jax.tasks import create_task
from tests.helpers import small_configs
from tests.methods.references import (
    CONTEXT,
    apply_mlp,
    compute_cross_entropy,
    compute_feature_maps,
    compute_outcome,
    count_correct_directions,
    create_loss_inputs,
    l2_normalize,
)

BANK_VIDEOS = np.array([3, 7, -1, 1, 9, -1], np.int32)


def compute_reference_terms(method, weights, teachers, bank, batch):
    config, invariant_count = method.recipe, method.recipe.invariant_units

    def normalize_length(z):
        return l2_normalize(z) if config.unit_length else z

    def apply_head(network, maps):
        frames = np.array(maps).mean((2, 3))
        z = apply_mlp(network.params["head"], frames if config.preserve_time else frames.mean(1))
        z = z.reshape(len(z), -1)
        return np.hstack(
            [normalize_length(z[:, :invariant_count]), normalize_length(z[:, invariant_count:])]
        )

    def embed_clips(network):
        maps = compute_feature_maps(method, network, batch.clips)
        return [apply_head(network, maps[:, t]) for t in range(3)]

    def bind_predictor(name):
        def predict_embeddings(z):
            z = apply_mlp(weights.params[name], np.pad(z, ((0, 0), (0, z.shape[1] // 2))))
            return normalize_length(np.maximum(z, 0) if config.predictor_final_relu else z)

        return predict_embeddings

    f, g = (
        bind_predictor("forward"),
        bind_predictor("forward" if config.shared_predictor else "backward"),
    )
    z = embed_clips(weights)
    targets = z if config.target == "online" else embed_clips(teachers[config.target])
    easy = []
    if config.batch_negatives:
        easy += [pair for t in range(3) for pair in zip(batch.video, targets[t], strict=True)]
    if config.bank == "static":
        easy += zip(bank.video_indices, bank.entries, strict=True)
    if config.bank == "dynamic":
        proxy, clips = teachers["proxy"], bank.entries[:, None] / 255
        maps = jax.jit(method.encoder.apply)(proxy.variables("encoder"), clips).feature_map
        easy += zip(bank.video_indices, apply_head(proxy, maps[:, 0]), strict=True)

    def compute_info_nce(anchor, positive, hard, units=slice(invariant_count, None)):
        terms = []
        for i, video in enumerate(batch.video):
            negatives = [z[i] for z in hard] + [z[units] for v, z in easy if v not in (video, -1)]
            logits = np.array([positive[i], *negatives]) @ anchor[i] / config.temperature
            terms.append(compute_cross_entropy(logits, 0))
        return np.mean(terms)

    full_targets, targets = targets, [x[:, invariant_count:] for x in targets]
    past, present, future = (x[:, invariant_count:] for x in z)
    predictions = [
        (targets[1], f(past), [targets[0], targets[2], f(present), g(present)]),
        (targets[2], f(present), [targets[0], targets[1], f(past), g(present)]),
        (targets[0], g(present), [targets[1], targets[2], f(present), g(future)]),
        (targets[1], g(future), [targets[0], targets[2], f(present), g(present)]),
    ]
    references = targets if config.cycle_reference == "target" else (past, present, future)
    residuals = [
        references[1] - g(f(present)),
        references[1] - f(g(present)),
        references[0] - g(f(past)),
        references[0] - g(g(f(f(past)))),
        references[2] - f(g(future)),
        references[2] - f(f(g(g(future)))),
    ]
    terms = {
        "prediction": np.mean(
            [compute_info_nce(*pair, hard[: config.hard_negatives]) for *pair, hard in predictions]
        ),
        "cycle": sum(np.linalg.norm(residual, axis=1).mean() for residual in residuals),
    }
    if config.instance_weight:
        pairs = itertools.permutations(range(3), 2)
        units = slice(invariant_count or None)
        terms["instance"] = np.mean(
            [
                compute_info_nce(z[a][:, units], full_targets[b][:, units], [], units)
                for a, b in pairs
            ]
        )
    if invariant_count:
        invariant = np.array(z)[..., :invariant_count]
        terms["coherence"] = np.mean(np.diff(invariant / invariant.std((0, 1)), axis=0) ** 2)
        correlations = np.corrcoef(invariant.reshape(-1, invariant_count).T)
        terms["correlation"] = np.mean(correlations[~np.eye(invariant_count, dtype=bool)] ** 2)
    correct_count = count_correct_directions(g(present), f(present), targets[0], targets[2])
    proxy_embeddings = embed_clips(teachers["proxy"])[1] if config.bank == "static" else None
    return terms, 100 * correct_count / (2 * len(present)), proxy_embeddings


def create_inputs_with_bank(preset, **overrides):
    method, weights, teachers, bank, batch = create_loss_inputs(
        preset, cep__bank_size=6, **overrides
    )
    if method.recipe.bank != "none":
        high = 256 if method.recipe.bank == "dynamic" else 1
        entries = np.random.default_rng(0).uniform(0, high, bank.entries.shape)
        bank = Bank(entries.astype(bank.entries.dtype), BANK_VIDEOS, np.int32(0))
    return method, weights, teachers, bank, batch


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("cep_paper", {}),
        pytest.param(
            "cep_paper",
            {"cep__bank": "none", "cep__shared_predictor": True},
            marks=pytest.mark.slow,
        ),
        pytest.param("cep_paper", {"cep__preserve_time": True}, marks=pytest.mark.slow),
        pytest.param("cep_paper", {"cep__cycle_reference": "start"}, marks=pytest.mark.slow),
        pytest.param("mixed_cep_small", {"cep__bank": "static"}, marks=pytest.mark.slow),
        ("cep_small", {}),
        pytest.param(
            "cep_small", {"cep__bank": "static", "cep__target": "proxy"}, marks=pytest.mark.slow
        ),
    ],
)
def test_objective_matches_numpy(preset, overrides):
    method, *arguments, batch = create_inputs_with_bank(preset, cep__noise_scale=0, **overrides)
    config, outcome = method.recipe, compute_outcome(method, *arguments, batch)
    terms, direction_accuracy, proxy_embeddings = compute_reference_terms(method, *arguments, batch)
    assert jax.tree.map(float, outcome.terms) == pytest.approx(terms, rel=2e-3)
    assert outcome.metrics["direction_accuracy"] == pytest.approx(direction_accuracy)
    total = config.coherence_weight * config.decorrelation * terms.pop("correlation", 0)
    total += sum(getattr(config, f"{name}_weight") * value for name, value in terms.items())
    assert outcome.loss == pytest.approx(total, rel=2e-3)
    if config.bank != "none":
        expected_entries = proxy_embeddings if config.bank == "static" else batch.clips[:, 1]
        np.testing.assert_allclose(outcome.memory.entries, expected_entries[-6:], atol=1e-4)
        np.testing.assert_array_equal(outcome.memory.video_indices, batch.video[-6:])


def test_each_prediction_gets_independent_noise():
    method, weights, *_ = create_loss_inputs("cep_paper", cep__predictor_final_relu=False)

    def predict_repeatedly(z):
        forward, backward = method._bind_predictors(weights, (3, 3, 8), CONTEXT)
        return forward(z), forward(z), backward(z)

    predictions = np.array(jax.jit(predict_repeatedly)(np.ones((3, 2, 8), np.float32)))
    assert len(np.unique(predictions.reshape(-1, 8), axis=0)) == 18


@pytest.mark.parametrize("size", [8, 128, 4096])
def test_noise_norm_is_independent_of_width(size):
    config = small_configs.create_config(cep__noise_reference_size=128).methods["cep"]
    assert config.compute_noise_std(size) * np.sqrt(size // 2) == pytest.approx(0.8)


@pytest.mark.slow
def test_predictors_use_scaled_noise():
    def compute_cycle_loss(**overrides):
        return compute_outcome(*create_loss_inputs("cep_paper", **overrides)).terms["cycle"]

    # The embedding has 8 units, and sqrt(32 / 8) = 2.
    scaled = compute_cycle_loss(cep__noise_scale=0.5, cep__noise_reference_size=32)
    assert scaled == compute_cycle_loss(cep__noise_scale=1.0)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, 5000),
        ({"train.steps": 5370}, 50),
        ({"train.steps": 10}, 1),
        ({"train.steps": 10, "cep.lag_reference_steps": 0}, 5000),
    ],
)
def test_target_lag_scales_with_run(overrides, expected):
    config = parse_config(load_config("cep_paper").values, overrides)
    assert create_task(config).method.teachers["lagged"].update_period == expected


@pytest.mark.parametrize("obfuscate", [True, False])
def test_obfuscate_augments_clips_independently(obfuscate):
    step = small_configs.create_step("cep_small", cep__obfuscate=obfuscate)
    batch = step.create_random_batch(8)
    batch = batch._replace(clips=np.repeat(batch.clips[:, :1], 3, 1))
    clips = jax.jit(step.method.augmented)(batch, CONTEXT)
    assert np.allclose(clips[:, 0], clips[:, 2], atol=1e-6) != obfuscate


@pytest.mark.parametrize(
    ("bank", "target", "expected"),
    [
        ("none", "online", set()),
        ("none", "lagged", {"lagged"}),
        ("none", "proxy", {"proxy"}),
        ("static", "online", {"proxy"}),
        ("dynamic", "lagged", {"proxy", "lagged"}),
    ],
)
def test_state_has_only_required_teachers(bank, target, expected):
    overrides = {"encoder__name": "one_layer", "cep__bank": bank, "cep__target": target}
    step = small_configs.create_step("cep_small", **overrides)
    assert jax.eval_shape(step.init_state).teachers.keys() == expected
