"""Borders, tails, advice and other findings derived from stored measurements, without torch."""
