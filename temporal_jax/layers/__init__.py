"""Convolution, pooling, normalization and MLPs over `[batch, group, ...]` arrays."""
