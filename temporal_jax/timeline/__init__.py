"""Labels over time: dense window features, their smoothing into segments, and their scores."""
