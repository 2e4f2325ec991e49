"""Search and clustering over an embeddings file. Only encoding a new query imports JAX."""
