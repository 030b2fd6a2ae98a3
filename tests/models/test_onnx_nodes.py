"""The `onnx` package's own cases, for every operator that is claimed.

Two of each operator's run on kernels, and the rest on the interpreter. With AUTOTUNE_EXAMPLES set,
all run on kernels.
"""

import re
import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import autotune
from autotune.compiler.graph.importers.onnx.graphs import OLDEST_OPSET, READ_FROM
from autotune.compiler.graph.importers.onnx.protobuf import DTYPES
from autotune.compiler.graph.importers.onnx.table import TABLE
from tests.models.support import assert_same, interpreted
from tests.support import THOROUGH

# Inputs that decide a shape, by their names in the schemas. They are bound as constants.
STATIC = {
    *("axes", "axis", "shape", "K", "starts", "ends", "steps", "pads", "split", "repeats"),
    *("scales", "sizes", "roi", "depth", "start", "limit", "delta", "ratio", "training_mode"),
    *("M", "cond", "position"),
}
# The cases that are left out, beside those of older opsets, other dtypes, sequences as inputs or
# outputs, and those that only spell another case out. Each must be refused, and never be wrong.
REFUSED = {
    "training mode": r"training_dropout(_default)?(_mask)?$|batchnorm.*training",
    "MaxPool's indices": r"maxpool_with_argmax",
}
# Those of sequences take or give one: see test_onnx.py. Another domain has none.
# Random numbers cannot match: see test_onnx_state.py.
SLOW_TO_BUILD = "NonMaxSuppression"  # test_onnx_state.py runs its kernels
NO_CASES = r"^Sequence|(From|To)Sequence|^com\.|^Random|Bernoulli|Multinomial"
MEASURING = ("Compress", "NonMaxSuppression", "NonZero")  # the interpreter has no dynamic extents
DISPUTED = {
    "it counts places beyond the padding, which PyTorch and ONNX Runtime do not": (
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    )
}


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    return [case for case in every if case.model and is_claimed(case)]


def is_claimed(case):
    graph = case.model.graph
    opset = max((own.version for own in case.model.opset_import if not own.domain), default=0)
    specs = (*graph.input, *graph.output)
    return (
        not re.search("|".join(["_expanded", *DISPUTED.values()]), case.name)
        and all(node.op_type in TABLE and is_current(node.op_type, opset) for node in graph.node)
        and all(spec.type.tensor_type.elem_type in DTYPES for spec in specs)
    )


def is_current(kind, opset):
    oldest = READ_FROM.get(kind, OLDEST_OPSET)
    versions = (onnx.defs.get_schema(kind, n).since_version for n in (opset, max(opset, oldest)))
    return len(set(versions)) == 1 or onnx.defs.get_schema(kind).deprecated


def arrays_of(values):
    return [
        onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v)
        for v in values
    ]


def bound(case, path):
    """Saves it with its static inputs as constants, and gives the other inputs."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    given = dict(
        zip((p.name for p in model.graph.input), arrays_of(case.data_sets[0][0]), strict=True)
    )
    for node in model.graph.node:
        for name, formal in zip(
            node.input, onnx.defs.get_schema(node.op_type).inputs, strict=False
        ):
            static = formal.name in STATIC or node.op_type == "ConstantOfShape"
            if static and name in given and node.op_type not in ("If", "Attention"):
                model.graph.initializer.append(onnx.numpy_helper.from_array(given.pop(name), name))
    onnx.save(model, path)
    return given


def check(case, path, on_kernels):
    inputs = bound(case, path)
    if any(re.search(pattern, case.name) for pattern in REFUSED.values()):
        with pytest.raises(ValueError, match="the model cannot be run"):
            autotune.load_model(path).run(inputs)
        return
    on_kernels |= any(node.op_type in MEASURING for node in case.model.graph.node)
    found = (
        autotune.load_model(path).run(inputs)
        if on_kernels
        else interpreted(path, [*inputs.values()])
    )
    assert_same(found, arrays_of(case.data_sets[0][1]), case.rtol, max(case.atol, 1e-6))


@pytest.mark.parametrize("kind", sorted(kind for kind in TABLE if not re.search(NO_CASES, kind)))
def test_the_node_cases_pass(kind, tmp_path):
    own = [case for case in cases() if any(n.op_type == kind for n in case.model.graph.node)]
    assert own
    failures = []
    for place, case in enumerate(own):
        try:
            check(
                case,
                tmp_path / "case.onnx",
                THOROUGH or (place == len(own) // 2 and kind != SLOW_TO_BUILD),
            )
        except (AssertionError, autotune.Error) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:330]}")
    assert not failures, "\n".join(failures)
