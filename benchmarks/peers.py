"""One reduction as each peer runs it. On a GPU the input is a tensor, which all of them share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from autotune.compiler.workload import Workload
from autotune.measure.timer import Run

_TORCH_NAMES = {"max": "amax", "min": "amin"}


def numpy_peer(workload: Workload, x: Any) -> Run:
    function, options = getattr(np, workload.name), workload.options
    return lambda: function(x, **options)


def torch_peer(workload: Workload, x: Any) -> Run:
    function, tensor = _torch_function(workload), torch.as_tensor(x)
    return lambda: function(tensor)


def compiled_peer(workload: Workload, x: Any) -> Run:
    torch.compiler.reset()
    tensor = torch.as_tensor(x)
    # With CUDA graphs it would copy the input on every call, which would count against it.
    mode = "max-autotune-no-cudagraphs" if tensor.is_cuda else None
    function = torch.compile(_torch_function(workload), dynamic=False, mode=mode)
    return lambda: function(tensor)


def onnx_peer(workload: Workload, x: Any) -> Run:
    from benchmarks.onnx_graphs import onnx_run  # a GPU host need not have it

    return onnx_run(workload, x, torch.get_num_threads())


def cupy_peer(workload: Workload, x: Any) -> Run:
    import cupy  # a CPU host need not have it

    function, array, options = getattr(cupy, workload.name), cupy.asarray(x), workload.options
    return lambda: function(array, **options)


def _torch_function(workload: Workload) -> Callable[[Any], Any]:
    function = getattr(torch, _TORCH_NAMES.get(workload.name, workload.name))
    options = {"dim": workload.options["axis"]} if "axis" in workload.options else {}
    if workload.name in ("var", "std"):
        options["correction"] = workload.options.get("ddof", 0)
    return lambda tensor: function(tensor, **options)


_BOTH = {"PyTorch": torch_peer, "torch.compile": compiled_peer}
PEERS = {
    "cpu": {"NumPy": numpy_peer, **_BOTH, "ONNX Runtime": onnx_peer},
    "cuda": {**_BOTH, "CuPy": cupy_peer},
}
