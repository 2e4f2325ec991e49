"""The objective of CEP's released code, compared with a NumPy implementation."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.methods import Bank
from tests.helpers import small_configs
from tests.methods.references import (
    apply_dense,
    apply_mlp,
    compute_feature_maps,
    compute_outcome,
    count_correct_directions,
    create_loss_inputs,
    l2_normalize,
)

QUEUE_VIDEOS = np.array([3, 7, -1, 1, 9, -1, 0, 2, 4, 5, 6, 8], np.int32)


def embed_clips(method, network, clips):
    """Returns the `[group, batch, features]` embeddings of the instance head and the cycle head."""
    features = compute_feature_maps(method, network, clips).mean((2, 3, 4)).swapaxes(0, 1)
    params = network.params["cycle_head"]
    x = apply_dense(params["dense0"], features)
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    x = np.maximum(x * params["norm0"]["scale"] + params["norm0"]["bias"], 0)
    queries = apply_mlp(network.params["instance_head"], features)
    return l2_normalize(queries), l2_normalize(apply_dense(params["out"], x))


def compute_cosine_loss(pairs):
    return np.mean([2 - 2 * (l2_normalize(a) * l2_normalize(b)).sum(1) for a, b in pairs])


@pytest.mark.slow
def test_objective_matches_numpy():
    method, weights, teachers, _, batch = create_loss_inputs("cep_authors")
    entries = l2_normalize(np.random.default_rng(0).normal(size=(12, 8))).astype(np.float32)
    queries, (past, present, future) = embed_clips(method, weights, batch.clips[:, :3])
    _, (true_past, true_present, true_future) = embed_clips(
        method, teachers["target"], batch.clips[:, :3]
    )
    (keys,), _ = embed_clips(method, teachers["target"], batch.clips[:, 3:])

    instance_losses = []
    for i, video in enumerate(batch.video):
        negatives = entries[~np.isin(QUEUE_VIDEOS, [video, -1])]
        positive_logits = [query @ keys[i] / 0.07 for query in queries[:, i]]
        negative_logits = [query @ key / 0.07 for query in queries[:, i] for key in negatives]
        log_sum = logsumexp(positive_logits + negative_logits)
        instance_losses.append(sum(log_sum - logit for logit in positive_logits))

    def f(z):
        return apply_mlp(weights.params["forward"], z)

    def g(z):
        return apply_mlp(weights.params["backward"], z)

    predictions = [(f(past), true_present), (f(present), true_future), (f(f(past)), true_future)]
    predictions += [(g(future), true_present), (g(present), true_past), (g(g(future)), true_past)]
    cycles = [(g(f(past)), true_past), (g(f(present)), true_present)]
    cycles += [(f(g(future)), true_future), (f(g(present)), true_present)]
    cycles += [(g(g(f(f(past)))), true_past), (f(f(g(g(future)))), true_future)]
    terms = {
        "instance": np.mean(instance_losses),
        "prediction": compute_cosine_loss(predictions),
        "cycle": compute_cosine_loss(cycles),
    }

    queue = Bank(entries, QUEUE_VIDEOS, np.int32(0))
    outcome = compute_outcome(method, weights, teachers, queue, batch)
    assert jax.tree.map(float, outcome.terms) == pytest.approx(terms, rel=1e-3)
    total = terms["instance"] + terms["prediction"] + 0.1 * terms["cycle"]
    assert outcome.loss == pytest.approx(total, rel=1e-4)
    correct_count = count_correct_directions(g(present), f(present), true_past, true_future)
    assert outcome.metrics["direction_accuracy"] == pytest.approx(100 * correct_count / 16)
    np.testing.assert_allclose(outcome.memory.entries[:8], keys, atol=1e-4)
    np.testing.assert_array_equal(outcome.memory.video_indices[:8], batch.video)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "without_predictors", "with_predictors"),
    [("s3dg", 11.04e6, 13.16e6), ("r2plus1d", 15.02e6, 17.15e6), ("resnet34", 64.17e6, 66.29e6)],
)
def test_parameter_counts_match_paper(backbone, without_predictors, with_predictors):
    overrides = {"encoder.name": backbone, "cep_authors.embedding_size": 128}
    step = temporal_jax.create_train_step("cep_authors", overrides=overrides)
    params = jax.eval_shape(step.init_state).weights.params
    counts = {name: sum(x.size for x in jax.tree.leaves(tree)) for name, tree in params.items()}
    # The authors' predictors also have a bias of 4,096 units, which batch normalization cancels.
    predictor_count = counts.pop("forward") + counts.pop("backward") + 2 * 4096
    assert sum(counts.values()) == pytest.approx(without_predictors, abs=5000)
    assert sum(counts.values()) + predictor_count == pytest.approx(with_predictors, abs=5100)


def test_zero_weights_are_rejected():
    weights = {f"cep_authors__{name}_weight": 0 for name in ("instance", "prediction", "cycle")}
    with pytest.raises(UserError, match="are all 0"):
        small_configs.create_config("cep_authors_small", **weights)
