"""Process setup, compilation, multi-process communication and jaxpr analysis."""
