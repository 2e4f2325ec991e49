"""Equivalent workloads in PyTorch, with decord. Only `autoencoder` imports JAX."""
