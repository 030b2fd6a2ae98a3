"""A random graph gives the same bits from a new build, from the disk cache and as exported C."""

import ctypes
import subprocess
from unittest import mock

import numpy as np

import autotune
from autotune.applying.dispatch import Dispatch
from autotune.compiler.graph.importers.source import UnsupportedModelError
from autotune.exporting import export_model
from autotune.exporting.targets import export_target
from autotune.models.compiling import ModelCompiler
from tests.models.random_graphs import judged, written

GROWTH = 3  # of a free extent, from the low end of its range to the high one
MARGIN = b"\xa5" * 8  # after each output, which the C function must leave alone


def fault_in_reuse(seed, folder):
    """What is wrong, if anything. Free extents get ranges, and their high ends run first."""
    graph, model = written(seed, path := folder / "random.onnx")
    axes = [own.type.tensor_type.shape.dim for own in model.graph.input]
    shapes = {n.dim_param: int(n.dim_param[1:]) for own in axes for n in own if n.dim_param}
    sizes, inputs = dict(shapes), [*graph.inputs.values()]
    try:
        shapes |= {name: f"{size}:{size + GROWTH}" for name, size in sizes.items() if size}
        built = autotune.load_model(path, None, shapes=shapes)
        grown = ([n.dim_value or _high(sizes.get(n.dim_param, 0)) for n in own] for own in axes)
        built.run(*map(np.resize, inputs, grown))
    except UnsupportedModelError:  # a weight or a reshape allows no other size
        built = autotune.load_model(path, None, shapes=(shapes := sizes))
    if fault := judged(graph, results := built.run(*inputs))[0]:
        return fault
    with mock.patch.object(ModelCompiler, "compiled", None):
        cached = autotune.load_model(path, None, shapes=shapes).run(*inputs)
    expected = [y.tobytes() for y in results]
    if [y.tobytes() for y in cached] != expected:
        return f"{graph}: the cached model gives other bits"
    outputs = [np.full(y.nbytes + len(MARGIN), MARGIN[0], np.uint8) for y in results]
    status = _exported(path, shapes, sizes, [*inputs, *outputs])
    if status or [y.tobytes() for y in outputs] != [own + MARGIN for own in expected]:
        return f"{graph}: the export gives other bits, and the status {status}"
    return None


def _high(size):
    return size and size + GROWTH


def _exported(path, shapes, sizes, arrays):
    dispatch = Dispatch([], export_target("cpu", None)).for_models
    found, _ = export_model(path, shapes, dispatch, "net", path.parent)
    link = ["cc", "-shared", "net.o", "-Wl,--no-undefined", "-lpthread", "-lm", "-o", "net.so"]
    subprocess.run(link, cwd=path.parent, check=True)
    given = [*(x.ctypes.data for x in arrays), *(sizes[s.name] for s in found.interface.sizes)]
    return ctypes.CDLL(str(path.parent / "net.so")).net(*map(ctypes.c_int64, given))
