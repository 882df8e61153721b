"""Pydantic models of HTTP messages and results."""
