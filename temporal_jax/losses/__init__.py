"""Pure losses. Each sums over features, averages over examples or pairs, and returns a scalar."""

from temporal_jax.losses.autoencoder import kl_sparsity, reconstruction, temporal_coherence
from temporal_jax.losses.contrastive import info_nce
from temporal_jax.losses.cycle import cycle_closure
from temporal_jax.losses.slowness import compute_correlation_penalty, standardize_units

__all__ = [
    "compute_correlation_penalty",
    "cycle_closure",
    "info_nce",
    "kl_sparsity",
    "reconstruction",
    "standardize_units",
    "temporal_coherence",
]
