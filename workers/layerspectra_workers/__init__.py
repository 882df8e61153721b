"""Dequeues jobs, runs each in a child process, and stores its results."""
