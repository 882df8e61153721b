"""Devices, threads, subprocesses, atomic writes, and every use of torch's private names."""
