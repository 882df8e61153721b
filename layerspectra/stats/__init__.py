"""NumPy formulas on stored spectra and Gram matrices, without torch."""
