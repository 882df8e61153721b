"""Alembic migrations, applied whenever a command opens the database."""
