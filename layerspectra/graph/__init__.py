"""Detection of a model's layers, taps and receptive fields from one traced forward pass."""
