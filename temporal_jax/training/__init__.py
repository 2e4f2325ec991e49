"""The train state, step and loop, which all methods share."""
