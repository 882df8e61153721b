"""The list of runs and groups."""
