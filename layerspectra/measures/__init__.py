"""Measures on plain tensors. Each has one implementation, shared by all devices and interfaces."""
