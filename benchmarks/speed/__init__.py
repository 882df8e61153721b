"""Benchmarks of LayerSpectra against a peer pipeline of PyTorch, delve, NumPy and scikit-learn."""
