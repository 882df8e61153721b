"""Pure functions that build Plotly figures as plain dicts, which is much faster than `go.Figure`."""
