"""The HTTP API, the SQL store and the job queue."""
