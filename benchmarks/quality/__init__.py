"""Compares the features of recipes and of frozen models, over data sets and paired seeds."""
