"""Model construction, initial weights, truncation, inspection and export."""
