"""`analyze` and `Tracker`, which measure a model in the process of its owner."""
