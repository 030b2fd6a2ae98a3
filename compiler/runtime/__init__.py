"""Loading machine code, and calling it on arrays.

Read `building` (from a plan to a kernel), `kernel`, and then `cpu` or `cuda`. `binaries` keeps
code on disk, through `codecache` and `disk_cache`. `devices` finds a target's device, and
`frameworks` reaches PyTorch's tensors.
"""
