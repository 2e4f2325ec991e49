"""Loading, validating, serializing and migrating configs."""
