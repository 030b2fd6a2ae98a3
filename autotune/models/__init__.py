"""Whole models: their workloads, and running them on our kernels.

Read `model` (`load_model`), `shapes` (its input types), `network` (its fused graph), `planning`,
`compiling`, and `executor`, which runs the result on one of the `backends`. `builds` finds a call's
build, in memory or in the `model_cache`. `forms` keeps an earlier release's records applying.
`names`, `misses` and `profile` report on its layers.
"""
