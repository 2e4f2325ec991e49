"""The rows that `python -m benchmarks` prints."""
