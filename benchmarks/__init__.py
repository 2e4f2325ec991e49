"""Benchmarks against PyTorch. `docs/results.md` has the current figures."""
