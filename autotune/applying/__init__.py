"""Applying records: which one a call gets, and the kernels that a program holds."""
