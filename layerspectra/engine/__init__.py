"""The run context, the tasks, the collection of activations, and the loop that runs analyses."""
