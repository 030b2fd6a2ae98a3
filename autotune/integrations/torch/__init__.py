"""PyTorch's tensors, tracers and operators. This is imported when the first tensor arrives.

Read `adapter`, then `tensors`, `gpu`, `tracing`, `autograd` and `ops`.
"""
