"""PyTorch's own samples of its operators, through torch.compile's backend.

    python -m tests.pytorch.opinfo [NAME ...] [--samples 1000] [--dtypes float32 int64]

With no names it takes those below, and fails unless kernels have run each operator of the importer.
"""

import argparse
import sys
import warnings
from collections import Counter
from unittest import mock

import torch
from torch.nn import functional
from torch.testing._internal.common_methods_invocations import op_db

from autotune.compiler.graph.importers.aten.table import TABLE
from autotune.compiling import backend

_OF_TORCH = """
abs add addmm amax amin any arange argmax argmin atan2 bitwise_and bitwise_not bitwise_or
bitwise_xor bmm cat ceil clamp clone constant_pad_nd cos cosh cumprod cumsum div eq erf exp
expand_copy expm1 flip floor fmod full full_like gather ge gt index_put index_select isinf isnan
le log log10 log1p log2 log_softmax logical_and logical_not logical_or logical_xor lt max maximum
mean min minimum mm mul native_layer_norm ne neg permute_copy pow prod reciprocal remainder repeat
round rsqrt scalar_tensor scatter scatter_add scatter_reduce select sigmoid sign sin sinh slice
slice_scatter softmax split_with_sizes sqrt squeeze sub sum tan tanh to topk trunc unsqueeze var
var_mean view where __getitem__ alias_copy fill tril index_add select_scatter
"""
_FUNCTIONAL = """
adaptive_avg_pool2d avg_pool2d avg_pool3d batch_norm conv1d conv2d conv3d conv_transpose2d
cross_entropy elu embedding gelu group_norm hardtanh interpolate layer_norm leaky_relu linear
max_pool2d max_pool3d pad relu scaled_dot_product_attention
"""
NAMES = [*_OF_TORCH.split(), *(f"nn.functional.{name}" for name in _FUNCTIONAL.split())]
# OpInfo wraps it in a function that sets a seed, and which torch.compile would skip.
UNWRAPPED = {"nn.functional.scaled_dot_product_attention": functional.scaled_dot_product_attention}
NO_SAMPLES = {"copy", "scatter.value"}  # test_backend.py has those
# In bf16, eager mode is far from the true result on some processors, so f64 is the reference.
ROUNDS_PARTIAL_SUMS = {"nn.functional.conv_transpose2d"}
TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}


def faults(name, dtype, most, taken):
    """What is wrong with some of an operator's samples. `taken` counts what kernels have run."""
    real = backend.Model.on_handles

    def counting(model, inputs):
        found = real(model, inputs)
        taken.update(model._source.operators)
        return found

    for info in (own for own in op_db if own.name == name and own.supports_dtype(dtype, "cpu")):
        torch.manual_seed(0)
        samples = [*info.sample_inputs("cpu", dtype)]
        for sample in samples:  # a pool whose indices are read would stay in PyTorch
            sample.kwargs |= {"return_indices": False} if "return_indices" in sample.kwargs else {}
        for sample in samples[:: -(-len(samples) // most) or 1]:
            with mock.patch.object(backend.Model, "on_handles", counting):
                if fault := _fault(info, sample, dtype):
                    yield f"{info.full_name} {dtype} {sample.summary()}: {fault}"


def _fault(info, sample, dtype):
    def call(*given, **named):
        """A view by itself would stay in PyTorch, so it is copied."""
        found = UNWRAPPED.get(info.name, info.op)(*given, **named)
        return torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, found)

    def through(function, wide=dtype):
        torch.compiler.reset()
        torch.manual_seed(1)
        given = _converted((sample.input, *sample.args), dtype, wide)
        return _converted(function(*given, **sample.kwargs), wide, dtype)

    is_widened = info.name in ROUNDS_PARTIAL_SUMS and dtype.is_floating_point
    expected = through(call, torch.float64 if is_widened else dtype)
    tolerance = TOLERANCES.get(dtype, 1e-5)
    try:
        found = through(torch.compile(call, backend="autotune"))
        if info.name == "topk":  # its ties and its unsorted results are in any order
            found, expected = (own[0].flatten().sort().values for own in (found, expected))
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    except Exception as error:
        return " ".join(f"{type(error).__name__} {error}".split())[:300]
    return None


def _converted(tree, old, new):
    """A copy, with the tensors of one dtype in another."""
    return torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda x: x.to(new if x.dtype == old else x.dtype, copy=True), tree
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=1000, help="of each operator and dtype")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "int64", "bfloat16", "bool"])
    given, taken, count = parser.parse_args(), Counter(), 0
    warnings.simplefilter("ignore")
    for name in given.names or NAMES:
        for dtype in given.dtypes:
            for fault in faults(name, getattr(torch, dtype), given.samples, taken):
                count += 1
                print(fault, flush=True)
    missed = [] if given.names else sorted(TABLE.keys() - taken.keys() - NO_SAMPLES)
    print(f"{count} faults. Kernels ran {taken.total()} calls, and none of {missed}.")
    sys.exit(bool(count or missed))


if __name__ == "__main__":
    main()
