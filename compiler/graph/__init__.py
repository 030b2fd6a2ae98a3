"""Whole models: a small typed functional IR, its passes, and the importers of model files.

Read `ir`, `operators`, `checking` and `building` first. `importers` turn a file into that IR, with
the help of `composites`; `passes` fuse it; and `workloads` makes each fused group a workload.
`control_flow` and `interpreter` run a module, `counting` counts its calls, and `memory` plans its
buffers.
"""
