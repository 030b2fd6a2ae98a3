"""Knobs, templates and features: which schedules are legal and worth trying."""
