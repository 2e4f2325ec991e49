"""The files of a run, and other outputs. Nothing here imports the training code."""
