"""The training loop, its checkpoints, and the pipeline that a worker runs for a job."""
