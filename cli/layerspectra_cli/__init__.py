"""The `layerspectra` command line, which composes the other packages."""
