"""Kernels that users have written themselves: Python functions, C and CUDA C.

Read `operator` for what they share, then `python`, `c` and `cuda`. `examples` and `draws` have the
inputs that they are checked on, and `results` what a function may return. `sources`, `functions`
and `code_objects` hash their code. `native` passes a config to a compiler, `shipping` sends a
function to a worker, and `callbacks` calls the user's small functions. `python_gpu` and
`cuda_launch` run kernels on a GPU.
"""
