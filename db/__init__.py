"""Trials and best schedules in SQLite."""
