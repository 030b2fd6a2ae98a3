"""torch.compile's backend.

Read `backend`, which gets ATen graphs from AOTAutograd. `partitioning` divides each between kernels
and PyTorch, by what `support` says, and `fallbacks` lists what stayed. A `Partition` runs its part
as a model, on `tensors` where they lie, and watches its `weights`. `collecting` finds the layers
to tune.
"""
