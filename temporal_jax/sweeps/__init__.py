"""Grids of runs: planning, running and scoring them, and their table of results."""
