"""Entry points of child processes, and their clients, which keep torch out of the server and the workers."""
