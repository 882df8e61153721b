"""The pages. Each has a layout function, which `routes` registers, and a `register_callbacks`."""
