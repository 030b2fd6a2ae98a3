"""One workload as each peer runs it. On a GPU the inputs are tensors, which all of them share."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from autotune.compiler.workloads.workload import Workload
from autotune.measure.timing.timer import Run
from benchmarks.torch_forms import torch_forms


def as_tensor(array: Any) -> Any:
    """Over the same memory."""
    if isinstance(array, np.ndarray) and array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.as_tensor(array)


def _recurrence(a: Any, b: Any) -> Any:
    factors, states = a.T.copy(), b.T.copy()
    for step in range(1, len(states)):
        states[step] += factors[step] * states[step - 1]
    return states.T


def _segment_sum(ids: Any, x: Any, segments: int) -> Any:
    np.add.at(table := np.zeros((segments, x.shape[1]), x.dtype), ids, x)
    return table


_NUMPY_FORMS: dict[str, Any] = {
    "recurrence": _recurrence,
    "histogram": lambda ids, bins: np.bincount(ids, minlength=bins),
    "segment_sum": _segment_sum,
}


def numpy_peer(workload: Workload, inputs: Sequence[Any]) -> list[Run]:
    form = _NUMPY_FORMS.get(workload.name) or getattr(np, workload.name)
    return [partial(form, *inputs, **workload.options)]


def numba_peer(workload: Workload, inputs: Sequence[Any]) -> list[Run]:
    from benchmarks.loop_forms import numba_forms  # only scans and scatters need Numba

    forms = numba_forms(workload.name, torch.get_num_threads())
    return [partial(form, *inputs, **workload.options) for form in forms]


def torch_peer(workload: Workload, inputs: Sequence[Any]) -> list[Run]:
    return [partial(form, *map(as_tensor, inputs)) for form in torch_forms(workload)]


def compiled_peer(workload: Workload, inputs: Sequence[Any]) -> list[Run]:
    torch.compiler.reset()
    tensors = [*map(as_tensor, inputs)]
    # With CUDA graphs it would copy the input on every call, which would count against it.
    mode = "max-autotune-no-cudagraphs" if tensors[0].is_cuda else None
    compiled = (torch.compile(form, dynamic=False, mode=mode) for form in torch_forms(workload))
    return [partial(function, *tensors) for function in compiled]


def onnx_peer(workload: Workload, inputs: Sequence[Any]) -> list[Run]:
    from benchmarks.onnx_graphs import onnx_run  # a GPU host need not have it

    return [onnx_run(workload, inputs, torch.get_num_threads())]


def cupy_peer(workload: Workload, inputs: Sequence[Any]) -> list[Run]:
    import cupy  # a CPU host need not have it

    return [partial(getattr(cupy, workload.name), *map(cupy.asarray, inputs), **workload.options)]


def halide_peer(scheduler: str, workload: Workload, inputs: Sequence[Any]) -> list[Run]:
    from benchmarks.halide_runs import halide_run  # only the pipelines need Halide

    return [halide_run(workload, inputs, scheduler, torch.get_num_threads())]


_HALIDE = {name: partial(halide_peer, name) for name in ("Adams2019", "Mullapudi2016")}
_BOTH = {"PyTorch": torch_peer, "torch.compile": compiled_peer}
PEERS = {
    "cpu": {
        "NumPy": numpy_peer,
        **_BOTH,
        "ONNX Runtime": onnx_peer,
        "Numba": numba_peer,
        **_HALIDE,
    },
    "cuda": {**_BOTH, "CuPy": cupy_peer},
}


def peers_of(aims: dict[str, Any], target: str) -> list[str]:
    """The peers that a list names. If it names none, all but Numba and Halide's autoschedulers."""
    wanted = aims.get("peers", PEERS[target].keys() - {"Numba", *_HALIDE})
    return [name for name in PEERS[target] if name in wanted]
