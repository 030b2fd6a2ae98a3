"""Measuring on the workers of a Dask cluster. Only `settings` can be imported without Dask."""
