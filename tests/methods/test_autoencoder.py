import numpy as np
import pytest
from scipy.special import expit

from temporal_jax import losses
from tests.helpers import small_configs
from tests.methods.references import compute_outcome


def compute_reference_loss(params, clips, config):
    """Equation 4, with a loop over frames and units."""
    code, decoder = params["encoder"]["code"], params["decoder"]
    x = (clips[:, 0] / 255 @ [0.299, 0.587, 0.114]).reshape(len(clips), clips.shape[2], -1)
    z = np.array(
        [[expit((f - 0.9 * f.mean()) @ code["kernel"] + code["bias"]) for f in c] for c in x]
    )
    errors = [
        ((x[i] - expit(z[i] @ decoder["kernel"] + decoder["bias"])) ** 2).sum()
        for i in np.ndindex(x.shape[:2])
    ]
    total, rho, count = np.mean(errors), config.rho, config.invariant_units
    for unit in range(z.shape[2]):
        values, mean = z[..., unit], z[..., unit].mean()
        total += config.beta * (
            rho * np.log(rho / mean) + (1 - rho) * np.log((1 - rho) / (1 - mean))
        )
        if unit >= count:
            continue
        if config.objective == "standardised":
            values = values / values.std()
            for other in set(range(count)) - {unit}:
                r = np.corrcoef(values.ravel(), z[..., other].ravel())[0, 1]
                total += config.alpha * config.decorrelation * r**2 / (count - 1)
        total += config.alpha * np.mean((values[:, 1:] - values[:, :-1]) ** 2)
    return total


@pytest.mark.parametrize("objective", ["paper", "standardised"])
@pytest.mark.parametrize("invariant", [0, 1, 4, 12])
def test_objective_matches_numpy(objective, invariant):
    options = {"mixed__alpha": 30, "mixed__beta": 0.7, "mixed__objective": objective}
    step = small_configs.create_step(
        "mixed",
        encoder__name="dense",
        encoder__colour=False,
        mixed__invariant_units=invariant,
        **options,
    )
    weights, batch = small_configs.create_random_state(step).weights, step.create_random_batch(8)
    outcome = compute_outcome(step.method, weights, {}, {}, batch)
    expected = compute_reference_loss(weights.params, batch.clips, step.method.recipe)
    assert float(outcome.loss) == pytest.approx(expected, rel=1e-4)
    assert ("live_invariant" in outcome.metrics) == (invariant > 0)
    assert ("live_variable" in outcome.metrics) == (invariant < 12)


def test_only_standardized_coherence_is_scale_invariant():
    z, mask = np.random.default_rng(0).random((16, 2, 3), np.float32), np.ones(3)
    scaled = 0.1 + z / 100
    assert losses.temporal_coherence(scaled, mask) < losses.temporal_coherence(z, mask) / 1000
    before, after = (
        losses.temporal_coherence(losses.standardize_units(x), mask) for x in (z, scaled)
    )
    assert after == pytest.approx(float(before), rel=1e-3)


def test_live_fractions_are_per_group():
    z = np.random.default_rng(0).random((50, 12))
    z[:, [0, 1, 2, 5, 6]] = 0.1
    fractions = small_configs.create_step("mixed").method.compute_live_fractions(z)
    assert fractions == {"live_invariant": 0.25, "live_variable": 0.75}
