"""Alembic migrations. A released one is never edited: old files upgrade through it."""
