"""The Dash dashboard. It reads and writes data only through the `Client` passed to `create_dashboard`."""
