"""The functions that `temporal_jax` exports. The commands are thin wrappers around them."""
