"""The presets, in one module per method family."""
