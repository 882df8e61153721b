"""Form state, parsing and controls, generated from the fields of `RunSpec`."""
