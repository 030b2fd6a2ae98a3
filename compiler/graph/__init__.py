"""Whole models: a small typed functional IR, its passes, and the readers of model files."""
