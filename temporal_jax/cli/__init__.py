"""The `temporal-jax` command: argument parsing, printing and exit status.

Each command imports its dependencies when it runs, so that `--help` is fast.
"""
