"""Image datasets: registration, download, decoding to a byte cache, and batch loading."""
