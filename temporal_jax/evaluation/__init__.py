"""Frozen features and the scores computed from them."""
