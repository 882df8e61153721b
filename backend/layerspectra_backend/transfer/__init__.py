"""Export and import of runs as one zip archive."""
