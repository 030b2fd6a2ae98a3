"""Whole models: their workloads, and running them on our kernels."""
