"""Building, checking and timing candidates in workers, here or on a farm.

Read `tunables` (what is measured), `measurer` (what a tuner can ask), `local`, and `workers`.
Inside a worker, `checker` and `timing` do the work on a device from `runners`. `farm` puts the same
workers on a Dask cluster.
"""
