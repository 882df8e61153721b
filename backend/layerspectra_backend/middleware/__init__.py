"""ASGI middleware that does not depend on the caller's identity."""
